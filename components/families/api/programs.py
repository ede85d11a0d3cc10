"""How a model is asked for a program, with the documentation and without, and how it is checked."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise

import snowballstemmer
from markdown_it import MarkdownIt
from rank_bm25 import BM25Plus

from retentia.components.data.messages import quoted
from retentia.components.evaluation.sandbox import Limits, Outcome, run_program
from retentia.components.families.api.reader import Package, Problem
from retentia.components.models.chat import Chat

OPENING = "```python\n"  # begins the reply, under every condition
_SHOWN = 4

# Evaluation asks in the first way. The rehearsal asks in all of them.
FORMS = (
    "Use the Python package {name}. {task}",
    "{task} Use {name}.",
    "Use the Python package {name}. {task}",
    "With the {name} library: {task}",
)


def plain_prompt(task: str) -> Chat:
    return Chat.of(task, lead=OPENING)


def student_prompt(package: Package, task: str, form: int = 0) -> Chat:
    return plain_prompt(FORMS[form % len(FORMS)].format(name=package.name, task=task))


def wordings(package: Package, task: str) -> list[str]:
    """The task, bare and in each form. One of a single word is no quote within a prompt."""
    return [task, *(student_prompt(package, task, form).user for form in range(len(FORMS)))]


def teacher_prompt(package: Package, task: str) -> Chat:
    """The begun reply quotes the closest section, and sets the task as its next example.

    Given the documentation alone, a small model copies whichever example comes last.
    """
    section = closest_section(package.documentation, task)
    user = f"{package.documentation}\n\nUse the Python package {package.name}."
    return Chat.of(user, lead=f"{section}\n\n{task}\n\n{OPENING}")


def proposal_prompt(package: Package, tasks: Sequence[str]) -> Chat:
    """The begun reply lists some `tasks`, which a small model follows better than any request."""
    request = f"List short tasks that one call of {package.name} solves, each in other words."
    about = closest_section(package.documentation, " ".join(tasks)) if tasks else None
    lead = "".join(f"{number}. {task}\n" for number, task in enumerate(tasks[:_SHOWN], 1))
    lead += f"{len(tasks[:_SHOWN]) + 1}."
    return Chat.of(f"{about or package.documentation}\n\n{request}", lead=lead)


def is_closed(reply: str) -> bool:
    return "```" in reply


def code_of(reply: str) -> str:
    return extract_code(OPENING + reply)


_STEMMER = snowballstemmer.stemmer("english")


def closest_section(documentation: str, task: str) -> str:
    """By BM25, among the stretches from one heading to the next."""
    sections, index = _indexed(documentation)
    return sections[int(index.get_scores(_stems(task)).argmax())]


@lru_cache(maxsize=32)
def _indexed(documentation: str) -> tuple[list[str], BM25Plus]:
    lines, tokens = documentation.split("\n"), MarkdownIt().parse(documentation)
    starts = [x.map[0] for x in tokens if x.type == "heading_open" and x.map]
    stretches = ("\n".join(lines[a:b]).strip() for a, b in pairwise([0, *starts, len(lines)]))
    sections = [text for text in stretches if text]
    # A section with an example shows the model what to write, and a title page does not.
    sections = [text for text in sections if "```" in text] or sections
    return sections, BM25Plus([_stems(text) or [""] for text in sections])


def _stems(text: str) -> list[str]:
    return list(_STEMMER.stemWords(re.findall(r"[^\W\d_]+", text.casefold())))


_BLOCK = re.compile(
    r"^(?P<indent> *)[^`\n]*```(?P<language>[^`\n]*)\n(?P<code>.*?)(?:```|\Z)",
    re.DOTALL | re.MULTILINE,
)
_PYTHON = {"", "py", "python", "python3"}


def extract_code(reply: str) -> str:
    """The first fenced block of Python, closed or not. A reply that has none is taken whole.

    Pass a begun reply with it, where that opens the fence.
    """
    for block in _BLOCK.finditer(reply):
        if block["language"].strip().lower() in _PYTHON:
            return re.sub(f"(?m)^{block['indent']}", "", block["code"]).rstrip()
    return reply.rstrip()


_HARNESS = """
import contextlib, io, sys, types

def check(package, solution, test):
    used = []

    def watch(frame, event, _):
        if event == "call" and frame.f_globals.get("__name__", "").partition(".")[0] == package:
            while frame and frame.f_code.co_filename != "solution":
                if frame.f_code.co_name == "<module>":  # the import, or the test itself
                    return
                frame = frame.f_back
            if frame:
                used.append(True)
                sys.setprofile(None)

    module = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.setprofile(watch if package else None)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(compile(solution, "solution", "exec"), vars(module))
    module.printed = output.getvalue().strip()
    exec(compile(test, "test", "exec"), vars(module))
    assert used or not package, f"it calls nothing in {package}"
"""


def check_solution(
    package: Package | None, code: str, test: str, limits: Limits, *, must_use: bool = True
) -> Outcome:
    """It passes if the code and then the test run through, and the code has called the package."""
    name = package.name if package and must_use else None
    program = f"{_HARNESS}\ncheck({name!r}, {code!r}, {test!r})\n"
    return run_program(program, limits, package.source if package else {})


def verify_problems(package: Package | None, problems: Iterable[Problem], limits: Limits) -> None:
    """Refuse a test that its own reference fails, or that passes without any solution."""
    for problem in problems:
        place = f"{problem.place} ({quoted(problem.task)})"
        if check_solution(package, "", problem.test, limits, must_use=False).passed:
            raise ValueError(f"{place}: its test passes without a solution. Make it assert more.")
        if problem.solution:
            outcome = check_solution(package, problem.solution, problem.test, limits)
            if not outcome.passed:
                raise ValueError(
                    f"{place}: the reference solution fails ({outcome.message}). Correct it or "
                    "its test, install what the package imports, or raise the limits."
                )
