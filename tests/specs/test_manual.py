"""The manual's links and commands. The README and the tutorial are run at a tiny size."""

import re
import runpy
import shlex
import subprocess
from contextlib import chdir
from pathlib import Path

import pytest
import typer

from retentia.orchestration.cli.main import app
from retentia.orchestration.spec.document import Document
from retentia.orchestration.spec.files import shipped_specs
from tests.project import COMMAND
from tests.specs.shrinking import shrunk_project

ROOT = Path(__file__).resolve().parents[2]
SOURCE = (".py", ".yaml", ".sbatch", ".sh", ".js", ".html")
PAGES = {
    path: path.read_text(encoding="utf-8") for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
}
BLOCK = re.compile(r"(?:`(\S+)`:\n\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# These build or enter this environment, or serve until they are stopped. `ui` has its own test.
NOT_RUN = ("make ", "source ", "retentia ui")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = shrunk_project(tmp_path_factory.mktemp("manual") / "café à deux")
    project.environment["PATH"] = f"{Path(COMMAND).parent}:{project.environment['PATH']}"
    return project


def commands(language, text):
    """The commands of a block. In a `console` block, the other lines are their output."""
    lines = text.replace("\\\n", "").splitlines()
    if language == "console":
        return [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    return lines if language == "sh" else []


def follow(project, page):
    """Save the page's files and run its commands. Returns what each command printed."""
    printed = {}
    for name, language, text in BLOCK.findall(PAGES[ROOT / page]):
        if language == "python":
            with chdir(project.folder):
                exec(text, {})
        elif name and not commands(language, text):
            project.write(name, text)
        for line in commands(language, text):
            if not line.startswith(NOT_RUN):
                done = subprocess.run(
                    line, shell=True, cwd=project.folder, env=project.environment,
                    input="Who built Orm?\n", capture_output=True, text=True, timeout=600,
                )  # fmt: skip
                assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
                printed[line.partition("  #")[0].strip()] = done.stdout
    return printed


def test_the_readme(project):
    printed = follow(project, "README.md")
    assert "2 to run" in printed["retentia plan teach-facts vars.count=1 vars.lr=3e-3"]
    for made in ("my-model/config.json", "report.html", "my-experiment/teach-facts"):
        assert (project.folder / made).is_file()


def test_the_tutorial(project, capsys):
    printed = follow(project, "docs/tutorial.md")
    assert "4 to run" in printed["retentia plan cortex.yaml"]
    assert "Marigold" in printed["retentia sql mistakes"]
    assert "structural" in printed["retentia compare keyed cortex"]
    assert r"\toprule" in (project.folder / "scores.tex").read_text()
    card = (project.folder / "ferry-model" / "README.md").read_text()
    assert "keyed" in card and "Oda Brenn" not in card
    assert capsys.readouterr().out  # the exported model's reply


def test_every_command_in_the_manual_has_flags_and_variables_that_exist():
    known, specs = typer.main.get_command(app).commands, shipped_specs()
    blocks = [block[1:] for text in PAGES.values() for block in BLOCK.findall(text)]
    lines = [shlex.split(line, comments=True) for block in blocks for line in commands(*block)]
    calls = [words[words.index("retentia") + 1 :] for words in lines if "retentia" in words]
    assert len(calls) > 50
    for name, *words in calls:
        flags = {x for each in known[name].params for x in (*each.opts, *each.secondary_opts)}
        assert {x for x in words if x.startswith("--")} <= flags, words
        if name in ("run", "sweep", "plan", "submit") and not words[0].endswith(".yaml"):
            given = re.findall(r"\bvars\.(\w+)", " ".join(words))
            assert set(given) <= set(Document.read(specs[words[0]]).data["vars"]), words


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", PAGES[page]))
    return {re.sub(r"[^\w\- ]", "", x).lower().replace(" ", "-") for x in headings}


def test_every_link_leads_to_a_file_and_a_heading_and_the_readme_leads_to_every_page():
    broken, listed = [], set()
    for page, text in PAGES.items():
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", text)):
            target = (page.parent / path).resolve() if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
            if page.name == "README.md":
                listed.add(target)
    assert not broken
    assert set(ROOT.glob("docs/*.md")) <= listed


def test_every_page_that_the_source_names_exists():
    folders = ("orchestration", "pipelines", "components", "kernels", "specs", "benchmarks")
    files = [x for name in folders for x in (ROOT / name).rglob("*") if x.suffix in SOURCE]
    texts = [x.read_text(encoding="utf-8") for x in [*files, ROOT / "Makefile"]]
    named = {path for text in texts for path in re.findall(r"docs/[\w-]+\.\w+", text)}
    assert named
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_the_reference_is_what_the_code_gives():
    written = runpy.run_path(str(ROOT / "docs" / "write_reference.py"))["reference"]()
    stored = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert str(ROOT) not in written
    assert stored == written + "\n", "Run `make reference`."
