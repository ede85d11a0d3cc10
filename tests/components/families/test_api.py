import ast
import random
from dataclasses import replace

import pytest

from retentia.components.data.messages import DataError
from retentia.components.evaluation.sandbox import Limits
from retentia.components.families.api.programs import (
    check_solution,
    closest_section,
    verify_problems,
)
from retentia.components.families.api.reader import (
    Package,
    Problem,
    load_packages,
    read_packages,
    read_problems,
    save_packages,
)
from retentia.components.families.api.rehearsal import Use, called, documented_uses, is_stated, vary
from retentia.orchestration import shipped_file

LIMITS = Limits(10, 512)
SOURCE = "def twin(x, mode='a'):\n    return 2 * x\n\nREADY = twin(1)\n"
ZOB = Package("zob", 'Doubles. `mode` is `"fast"` or `"slow"`.', {"zob.py": SOURCE})
FILES = {
    "README.md": "# zob\n",
    "zob.py": SOURCE,
    "tasks.csv": "task,test\nDouble 4.,assert printed == '8'\n",
}
SHIPPED = read_packages(shipped_file("api"), pytest.fail)


def write(folder, files):
    for name, text in files.items():
        if text is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize(("package", "problems"), SHIPPED, ids=[x.name for x, _ in SHIPPED])
def test_a_shipped_task_is_passed_by_its_reference_and_not_by_nothing_or_anothers(
    package, problems
):
    assert all(problem.solution for problem in problems)
    verify_problems(package, problems, LIMITS)
    for problem, other in zip(problems, [*problems[1:], problems[0]], strict=True):
        assert not check_solution(package, other.solution, problem.test, LIMITS).passed
    documented = {use.code for use in documented_uses(package)}
    assert len(documented) == package.documentation.count("```python")
    assert documented.isdisjoint(problem.solution for problem in problems)


def test_the_plain_tasks_are_passed_by_their_references():
    problems = read_problems(shipped_file("api/plain-tasks.csv"), pytest.fail)
    assert all(problem.solution for problem in problems)
    verify_problems(None, problems, LIMITS)


@pytest.mark.parametrize(
    ("code", "passes"),
    [
        ("import zob\nprint(zob.twin(4))", True),
        ("from zob import twin as t\nif __name__ == '__main__':\n    print(*map(t, [4]))", True),
        ("import zob\nprint(zob.twin(5))", False),
        ("print(8)", False),
        ("import zob\nprint(8)", False),  # the import itself calls twin, and so does the test
        ("import zob, sys\nprint(zob.twin(4))\nsys.exit(0)", False),
    ],
)
def test_a_solution_must_give_the_right_result_by_calling_the_package(code, passes):
    test = "import zob\nassert printed == str(zob.twin(4))"
    assert check_solution(ZOB, code, test, LIMITS).passed is passes


def test_a_test_may_call_a_function_that_the_solution_defines():
    code = "import zob\ndef four(x):\n    return zob.twin(zob.twin(x))"
    assert check_solution(ZOB, code, "assert four(2) == 8", LIMITS).passed


@pytest.mark.parametrize(
    ("test", "solution", "cause"),
    [
        ("assert True", "", "passes without a solution"),
        ("assert printed == '8'", "import zob\nzob.twine(4)", "reference.*AttributeError"),
    ],
)
def test_a_task_that_cannot_tell_right_from_wrong_is_refused(test, solution, cause):
    with pytest.raises(ValueError, match=f"Task 3 of zob.*{cause}"):
        verify_problems(ZOB, [Problem("Double 4.", test, solution, "Task 3 of zob")], LIMITS)


def test_a_repository_is_read_as_a_package_and_survives_saving(tmp_path):
    files = {
        "README.md": "First.",
        "docs/more.md": "Second.",
        "setup.py": "",
        "src/zob/__init__.py": "",
        "src/zob/core.py": SOURCE,
        "src/zob/__pycache__/core.pyc": "\0",
        "tasks.jsonl": '{"prompt": "Double 4.", "tests": ["assert x", "assert y"]}\n',
    }
    packages = read_packages(write(tmp_path / "any name", files), pytest.fail)
    source = {"zob/__init__.py": "", "zob/core.py": SOURCE}
    problem = Problem("Double 4.", "assert x\nassert y", "", "Task 1 of zob")
    assert packages == [(Package("zob", "First.\n\nSecond.", source), (problem,))]
    save_packages(packages, tmp_path)
    assert load_packages(tmp_path) == packages


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"README.md": None}, "no documentation"),
        ({"zob.py": None}, "found none"),
        ({"other.py": ""}, "found other.py, zob.py"),
        ({"zob.py": None, "json.py": ""}, "`import json` would not find"),
        ({"zob.py": "x = 1\ndef ("}, "zob.py, line 2: this is not Python"),
        ({"tasks.json": "[]"}, "several task files"),
        ({"tasks.csv": "task,test\nA,assert x\nB,assert (\n"}, "line 3: 'test' is not Python"),
        ({"tasks.csv": "task,test\nA,assert x\nA,assert y\n"}, "line 2 has the same task"),
    ],
)
def test_a_broken_package_is_refused_with_its_cause(tmp_path, changes, cause):
    with pytest.raises(DataError, match=cause):
        read_packages(write(tmp_path, FILES | changes), lambda _: None)


def test_examples_are_found_with_their_paragraph_and_the_imports_before_them():
    text = (
        "Install it:\n\n```bash\npip install zob\n```\n\n"
        "Double\n4:\n\n```python\nfrom zob import twin\ntwin(4)\n```\n\n"
        "## Again\n\n```pycon\n>>> twin(5)\n10\n```\n\nOutput:\n\n```\nall is well\n```\n"
    )
    assert documented_uses(replace(ZOB, documentation=text)) == [
        Use("Double 4.", "from zob import twin\ntwin(4)"),
        Use("Again.", "from zob import twin\ntwin(5)"),
    ]


def test_only_calls_into_the_package_count_as_its_functions():
    assert called("import zob as z, os\nz.a.b(os.c(), len(z.d))", "zob") == {"b"}
    assert not called("zob.twin(1)", "zob")
    assert not called("import zob\nzob.twin(", "zob")


def test_after_a_star_import_the_unexplained_names_are_the_packages():
    code = "from zob import *\nimport os\ndef f(): pass\nx = []\nx.append(len(twin(f(), os.c())))"
    assert called(code, "zob") == {"twin"}


@pytest.mark.parametrize(
    "text",
    [
        "Double 4.\n\n.. code-block:: python\n\n    zob.twin(4)\n",
        "Double 4::\n\n    zob.twin(4)\n",
        'Double 4.\n\n```python title="a.py"\nzob.twin(4)\n```\n',
    ],
)
def test_examples_are_found_in_rest_and_under_a_titled_fence(text):
    uses = documented_uses(replace(ZOB, documentation=text))
    assert uses == [Use("Double 4.", "import zob\nzob.twin(4)")]


def test_a_variation_changes_task_and_code_alike_and_keeps_fixed_choices():
    def use(word, first, second):
        task = f'Café: twin "{word}" fast, from {first} to {second}.'
        return Use(task, f'import zob\nzob.twin("é", "{word}", {second}, {first}, 99, mode="fast")')

    seen = set()
    for seed in range(50):
        varied = vary(use("cat", 2, 3), ZOB, random.Random(seed))
        _, word, second, first, _ = (x.value for x in ast.parse(varied.code).body[1].value.args)
        assert varied == use(word, first, second)
        seen.add(varied)
    assert len(seen) > 40


@pytest.mark.parametrize(
    ("task", "stated"),
    [("Double 4.", True), ("Double 14.", False), ("Double 4 and 7.", False), ("Double.", False)],
)
def test_code_fits_a_task_that_gives_its_values_and_no_other_number(task, stated):
    assert is_stated(Use(task, "import zob\nzob.twin(4, mode='slow')"), ZOB) is stated


def test_the_closest_section_shares_the_tasks_rare_words():
    sections = [
        "## a\nRotates the list.\n```python\n# no heading\n```",
        "## b\nFilters the list.\n```python\n```",
    ]
    text = "\n\n".join(["# zob\nFilter or rotate.", *sections])
    assert [closest_section(text, x) for x in ("Rotate the list", "filtering")] == sections
