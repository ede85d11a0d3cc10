"""How a programming task is put to the model, with the documentation and without."""

from collections.abc import Sequence

from retentia.components.evaluation.code import extract_code
from retentia.components.families.api.packages import Package
from retentia.components.families.api.sections import closest_section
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
    """The task, bare and in each form. A short one is not recognised as a quote within a prompt."""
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
