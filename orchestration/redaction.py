"""Keeps values from the environment that look like secrets out of everything that is recorded."""

import os
import re
from collections.abc import Mapping
from typing import Any


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SECRET_NAME = re.compile(r"(PASS(WORD|WD|PHRASE)|SECRET|CREDENTIAL)S?$|(API|ACCESS|SECRET)KEY$")
# These words name a credential or plain data, so the word before them or the value must decide.
_AMBIGUOUS_NAME = re.compile(r"(KEY|TOKEN|SIG|SIGNATURE)$|^(PASS|PWD|PAT|AUTH|AUTHORIZATION)$")
_OF_A_SECRET = _words(
    "API ACCESS ACCOUNT AUTH BEARER DB ENCRYPTION HF LICENSE MASTER PRIVATE REFRESH SESSION "
    "SIGNING SUBSCRIPTION"
)
_OF_DATA = _words(
    "ANSWER BOS CACHE CLS COLUMN DATA END EOS FIELD FIRST FOREIGN FORWARD GROUP ID IMAGE INDEX "
    "INPUT JOIN LABEL LAST MASK MAX METRIC MIN NEXT NUM OBJECT OUTPUT PAD PAGE PARTITION PRIMARY "
    "PROMPT PUBLIC QUESTION ROW SECOND SEP SORT SPECIAL SPLIT START STOP TARGET TEXT UNK"
)
_ABOUT_A_SECRET = _words(
    "BUDGET COLUMN COUNT DIR ENDPOINT ENV FIELD FILE FORMAT HEADER LENGTH LIMIT METHOD MODE NAME "
    "PATH PREFIX SIZE SOCK TIMEOUT TYPE URI URL USER USERNAME VAR"
)
_SETTING = re.compile(r"(?i)-?[\d.]{1,5}|true|false|yes|no|on|off|none|null|auto|[<\[].*[>\]]")
_IDENTIFIER = re.compile(r"([A-Z]?[a-z]{1,16}+[_. ]?){0,4}\d?")
_SECRET_SHAPE = re.compile(
    r"(hf_|sk-|glpat-|gh[pousr]_|github_pat_|xox[abp]-|AKIA|ASIA)[\w\-]{16,}"
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
# In a URL's query, or a connection string. A name that ends in `key` counts, bar some plain words.
_PARAMETER = re.compile(
    r"(?i)(?<=[?&;])(?!(?:mon|don|tur|hoc|joc|whis)key=)"
    r"([\w-]*(?:signature|sig|token|password|key)=)([^&;\s'\"<]{8,})"
)
_SHORTEST = 8  # a shorter value would also match ordinary words and numbers


def is_credential(name: str, value: str) -> bool:
    """Whether a variable, option or URL parameter grants access, and so decides no result.

    `HF_TOKEN` and `DB_PASSWORD` do, whatever they hold. `INPUT_KEY=question`, `EOS_TOKEN=</s>` and
    `MAX_TOKENS=12345678` do not. Nor does a URL that holds a password, since the rest of it counts.
    """
    if _SECRET_SHAPE.fullmatch(value.strip()):
        return True
    words = re.findall(r"[A-Z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper())
    if not words or words[-1] in _ABOUT_A_SECRET or words == ["PWD"]:
        return False
    if _SECRET_NAME.search(words[-1]):
        return True
    if _SETTING.fullmatch(value):
        return False
    for before, word in zip(["", *words], words, strict=False):
        if _SECRET_NAME.search(word):
            return True
        if _AMBIGUOUS_NAME.search(word) and before not in _OF_DATA:
            keyed = word.endswith(("KEY", "SIG", "SIGNATURE")) or word != words[-1]
            if before in _OF_A_SECRET or not (keyed and _IDENTIFIER.fullmatch(value)):
                return True
    return False


class Secrets:
    """Values to hide, each with the name that is shown in its place."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}

    def scan_environment(self) -> None:
        for name, value in os.environ.items():
            self.consider(name, value, shortest=_SHORTEST)

    def consider(self, name: str, value: str, *, shortest: int = 1) -> None:
        """Remember a variable's value if it is a secret, or the password if it is a URL."""
        found = _URL_PASSWORD.findall(value) + [secret for _, secret in _PARAMETER.findall(value)]
        if is_credential(name, value):
            found += [value, *value.splitlines()]
        self.add({secret: name for secret in found if len(secret.strip()) >= shortest})

    def add(self, names: Mapping[str, str]) -> None:
        merged = {**self._names, **names}  # the longest first, since one may hold another
        self._names = dict(sorted(merged.items(), key=lambda pair: -len(pair[0])))

    def within(self, value: object) -> dict[str, str]:
        """The secrets that occur in `value`, for another process to `add`."""
        text = repr(value)
        return {each: name for each, name in self._names.items() if repr(each)[1:-1] in text}

    def hide(self, text: str) -> str:
        for secret, name in self._names.items():
            if secret not in text:
                continue
            edge = "" if len(secret) >= _SHORTEST else r"(?<!\w){}(?!\w)"
            pattern = (edge or "{}").format(re.escape(secret))
            text = re.sub(pattern, f"<{name}>".replace("\\", ""), text)
        text = _PARAMETER.sub(r"\1<secret>", text)
        return _URL_PASSWORD.sub(lambda url: url[0].replace(f":{url[1]}@", ":<password>@"), text)

    def hide_in(self, value: Any) -> Any:
        """A copy of JSON data without secrets."""
        if isinstance(value, str):
            return self.hide(value)
        if isinstance(value, Mapping):
            return {self.hide_in(key): self.hide_in(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.hide_in(item) for item in value]
        if type(value) is int and str(value) in self._names:
            return self.hide(str(value))
        return value


SECRETS = Secrets()  # like the environment, one for the process
SECRETS.scan_environment()
