"""How a user's mistake is reported."""

from collections.abc import Iterable
from difflib import get_close_matches

from retentia.orchestration.redaction import SECRETS

_MOST_CHOICES = 24


class UsageError(Exception):
    """A mistake in a spec or a command. It is shown as one message, and the exit code is 2."""


class RunFailed(Exception):
    """A run that was started from Python did not end well. What it finished is in the results."""

    def __init__(self, run_id: str, cause: str) -> None:
        super().__init__(run_id, cause)
        self.run_id = run_id

    def __str__(self) -> str:
        return "Run {} did not succeed. {}".format(*self.args)


def refuse_newer_format(place: object, found: int, newest: int) -> None:
    """Raise UsageError if `place`, such as a file, is in a format beyond the `newest` known one."""
    if found > newest:
        raise UsageError(
            f"{place} has format {found}, and this release reads up to format {newest}. "
            "Upgrade Retentia."
        )


def suggest(wrong: object, known: Iterable[object]) -> str:
    """A sentence that names the nearest of `known`, or lists them."""
    names = [str(name) for name in known]
    if near := get_close_matches(str(wrong), names, n=1):
        return f"Did you mean '{near[0]}'?"
    if not names:
        return "There are none to choose from."
    more = ", ..." if len(names) > _MOST_CHOICES else "."
    return f"Choose from: {', '.join(names[:_MOST_CHOICES])}{more}"


_ABOUT_TOKENS = ("authenticat", "unauthorized", "auth token", "auth_token", "invalidauthtoken")


def cluster_error(address: str, error: BaseException) -> UsageError:
    """One message for a cluster that cannot be used, in place of Ray's many lines."""
    said = f"{type(error).__name__} {error}".lower()
    if any(words in said for words in _ABOUT_TOKENS):
        problem = "wants a token, and has not been given the right one. "
        problem += "Set RAY_AUTH_MODE=token and RAY_AUTH_TOKEN to the cluster's."
    else:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        problem = f"cannot be used: {cause:.300}. Check the address, and that Ray is running there."
    return UsageError(SECRETS.hide(f"The cluster at {SECRETS.hide_in(address)} {problem}"))
