"""`chat`."""

import contextlib
import io
import sys
from collections.abc import Iterator
from typing import Any

from retentia.orchestration.cli import text
from retentia.orchestration.errors import UsageError
from retentia.orchestration.models import component, stage_model
from retentia.orchestration.planning.earlier import CHOOSE_TRIAL
from retentia.orchestration.workspace import Workspace

_RESET = "/reset"


def chat(
    workspace: Workspace,
    run: str,
    stage: str,
    trial: int | None,
    *,
    original: bool,
    raw: bool,
    max_tokens: int,
    system: str | None = None,
) -> None:
    if raw and system is not None:
        raise UsageError("--raw uses no chat format, so it takes no --system. Leave one out.")
    with stage_model(workspace, run, stage, trial, CHOOSE_TRIAL) as folder:
        folders = [folder]
        if original:
            folders += list(component("models.folder:bases")(folder))[-1:]
            if len(folders) == 1:
                raise ValueError("its model has no edits, so it is its own original.")
        begin = component("models.conversation:Conversation").with_folder
        conversations = [
            begin(each, max_tokens=max_tokens, raw=raw, system=system) for each in folders
        ]
    interactive = sys.stdin.isatty()
    for line in _typed_lines() if interactive else _piped_lines():
        if line.strip() == _RESET:
            for conversation in conversations:
                conversation.turns.clear()
        elif line.strip():
            try:
                _show(stage, _answers(conversations, line))
            except ValueError as error:
                problem = f"{error} The line {_RESET} starts a new conversation."
                if not interactive:
                    raise UsageError(problem) from None
                text.console(stderr=True).print(text.plain(f"error: {problem}", "red"))


def _answers(conversations: list[Any], line: str) -> list[str]:
    """Each model remembers its own answers, and none does unless all have answered."""
    answers = [conversation.answer(line) for conversation in conversations]
    for conversation, answer in zip(conversations, answers, strict=True):
        conversation.turns += [line, answer]
    return answers


def _show(stage: str, answers: list[str]) -> None:
    if len(answers) == 1:
        print(text.printable(answers[0]), flush=True)
    else:
        text.console().print(text.table([stage, "original"], [answers]))


def _piped_lines() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    return (line.rstrip("\r\n").removeprefix("\ufeff") for line in sys.stdin)


def _typed_lines() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 (gives `input` its line editing)
    print(f"{_RESET} starts a new conversation, and Ctrl-D ends.", file=sys.stderr)
    with contextlib.suppress(EOFError):
        while True:
            if not sys.stdout.isatty():
                print("> ", end="", file=sys.stderr, flush=True)
            yield input("> " if sys.stdout.isatty() else "")
    print(file=sys.stderr)
