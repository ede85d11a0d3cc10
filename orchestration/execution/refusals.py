"""One message for a cluster that cannot be used, in place of Ray's many lines."""

from retentia.orchestration.errors import UsageError
from retentia.orchestration.redaction import SECRETS

_ABOUT_TOKENS = ("authenticat", "unauthorized", "auth token", "auth_token", "invalidauthtoken")


def cluster_error(address: str, error: BaseException) -> UsageError:
    said = f"{type(error).__name__} {error}".lower()
    if any(words in said for words in _ABOUT_TOKENS):
        problem = "wants a token, and has not been given the right one. "
        problem += "Set RAY_AUTH_MODE=token and RAY_AUTH_TOKEN to the cluster's."
    else:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        problem = f"cannot be used: {cause:.300}. Check the address, and that Ray is running there."
    return UsageError(SECRETS.hide(f"The cluster at {SECRETS.hide_in(address)} {problem}"))
