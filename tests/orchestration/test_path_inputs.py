"""A `Path` input keeps its modes and empty folders wherever it goes, and its secrets at home."""

import os
import shutil

import pytest

from retentia.orchestration.planning import files
from retentia.orchestration.planning.snapshot import snapshot_input
from retentia.orchestration.planning.urls import RemoteInput
from retentia.orchestration.store.outputs import Outputs
from retentia.orchestration.store.url_storage import UrlStorage
from retentia.orchestration.workspace import Workspace

PRIVATE = [".env", "sub/.env.local", ".aws/config", "keys/id_ed25519", "tls.KEY", "secrets.yaml"]


@pytest.fixture
def folder(project):
    project.write("kit/run.sh", "#!/bin/sh\n").chmod(0o755)
    project.write("kit/.gitignore", "*.log")
    (project.folder / "kit" / "out" / "empty").mkdir(parents=True)
    return project.folder / "kit"


@pytest.fixture
def describe(project):
    storage = Workspace.at(project.folder).storage
    return lambda written, **carried: files.FileIndex(storage, carried).find(
        "x", project.folder, str(written)
    )


def shape(folder):
    return {
        str(x.relative_to(folder)): x.is_file() and (x.read_text(), os.access(x, os.X_OK))
        for x in folder.rglob("*")
    }


@pytest.mark.parametrize("small", [True, False])
def test_the_executable_bit_and_empty_folders_count(folder, describe, monkeypatch, small):
    if not small:
        monkeypatch.setattr(files, "SMALL_BYTES", 0)
    seen = [describe(folder).digest, describe(folder / "run.sh").digest]
    (folder / "out" / "empty").rmdir()
    seen.append(describe(folder).digest)
    (folder / "run.sh").chmod(0o644)
    seen += [describe(folder).digest, describe(folder / "run.sh").digest]
    assert len(set(seen)) == 5
    (folder / "run.sh").chmod(0o600)
    assert describe(folder).digest == seen[3]


def test_they_reach_another_machine_through_a_remote_store(folder, describe, tmp_path):
    here, there = (Outputs(UrlStorage(f"local://{tmp_path}/s", tmp_path / x)) for x in "ab")
    manifest = snapshot_input(here, "run", describe(folder))
    assert shape(there.fetch(manifest) / "kit") == shape(folder)


def test_they_come_from_a_url_that_has_them(folder, describe, tmp_path, monkeypatch):
    monkeypatch.setenv("RETENTIA_CACHE", str(tmp_path / "cache"))
    file = describe(f"local://{folder}")
    assert file.digest == describe(folder).digest
    assert shape(RemoteInput(file.source).fetch(file.digest)) == shape(folder)


def test_new_copies_them_with_a_spec(folder, project):
    project.write_stages("mine", "@stage\ndef f(ctx, *, kit: Path): ...")
    project.write("spec.yaml", "stages: {a: {uses: 'mine:f', with: {kit: kit}}}")
    project.call("new", "spec.yaml", "copy")
    assert shape(project.folder / "copy" / "kit") == shape(folder)


def test_a_job_carries_them_and_no_secret_under_the_same_key(folder, describe, project, tmp_path):
    public = shape(folder)
    project.write("kit/.env", "secret")
    file = describe(folder)
    files.pack_input(file, tmp_path / "bundle" / file.digest / "kit")
    archive = shutil.make_archive(tmp_path / "job", "zip", tmp_path / "bundle")
    shutil.unpack_archive(archive, tmp_path / "head")  # which drops modes
    carried = describe("kit", x=(tmp_path / "head" / file.digest / "kit", file.source))
    assert shape(carried.path) == public
    assert (carried.digest, carried.as_copied().digest) == (file.digest, file.as_copied().digest)


def test_private_files_skip_the_store_and_are_given_back_or_missed_aloud(
    folder, describe, project, tmp_path
):
    for name in PRIVATE:
        project.write(f"kit/{name}", "secret")
    file, outputs = describe(folder), Workspace.at(project.folder).outputs
    copy = outputs.fetch(snapshot_input(outputs, "run", file)) / "kit"
    assert {name for name, found in shape(copy).items() if found} == {"run.sh", ".gitignore"}
    assert shape(file.completed(copy, tmp_path / "one")) == shape(folder)
    project.write("kit/.env", "another")
    assert describe(folder).digest != file.digest
    assert describe(folder).as_copied().digest == file.as_copied().digest
    with pytest.raises(ValueError, match="hidden or key files"):
        file.completed(copy, tmp_path / "two")
