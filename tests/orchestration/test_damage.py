"""A real store, in which files are damaged as a power cut or a bad disk leaves them."""

import contextlib
import json
import os
import random
from pathlib import Path

import pytest

from retentia.orchestration import query
from retentia.orchestration.cli import following, housekeeping
from retentia.orchestration.cli.reporting import report
from retentia.orchestration.errors import UsageError
from retentia.orchestration.execution.journal import Journal
from retentia.orchestration.planning import files
from retentia.orchestration.planning.earlier import EarlierRuns
from retentia.orchestration.planning.hub import HubPins
from retentia.orchestration.records.duckdb_replay import DuckDBReplay
from retentia.orchestration.records.mlflow_process import TrackingError
from retentia.orchestration.records.recorder import Cursor
from retentia.orchestration.records.tracking import Tracking
from retentia.orchestration.store.leases import Leases
from retentia.orchestration.store.outputs import new_attempt
from retentia.orchestration.sweeps.search import Draw, Ledger
from retentia.orchestration.workspace import Workspace
from tests.project import released_project

DAMAGE = {
    "emptied": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2 - 1],
    "zeroed": lambda data: bytes(len(data) + 1),
    "a list": lambda data: b"[1]\n",
    "other fields": lambda data: b'{"kind": "logged", "key": 5}\n',
}
each_damage = pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)


class Store:
    def __init__(self, folder):
        self.project = released_project(folder)
        self.root = folder / ".retentia" / "store"
        self.run = self.project.runs["facts"]
        self.base, self.edit = (self.stored(stage) for stage in ("base", "consolidate"))

    def open(self):
        return Workspace.at(self.project.folder)

    def stored(self, stage):
        return EarlierRuns(self.open()).stored(f"{self.run}/{stage}")[1]

    def find(self, manifest):
        return self.open().outputs.find(manifest.key, manifest.inputs)

    def spoil(self, name, damage):
        (file := self.root / name).write_bytes(damage(file.read_bytes()))
        return str(file)

    def outputs(self):
        return set(self.root.glob("attempts/*/output/**/*"))

    def gc(self, last=None):
        housekeeping.gc(self.open(), last, (), dry_run=False)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


@each_damage
@pytest.mark.parametrize("copies", ["key", "attempt", "both"])
def test_gc_keeps_an_edits_base_whose_manifest_is_damaged(store, capsys, damage, copies):
    before = store.outputs()
    names = {
        "key": f"keys/{store.base.key}/000000001.json",
        "attempt": f"attempts/{store.base.attempt}/manifest.json",
    }
    spoiled = [store.spoil(name, damage) for x, name in names.items() if copies in (x, "both")]
    store.gc()
    assert store.outputs() == before
    said = capsys.readouterr().err
    assert all(file in said for file in spoiled)
    assert (store.find(store.base) is None) == (copies != "attempt")
    assert store.find(store.edit) == (None if copies == "both" else store.edit)


def test_gc_keeps_what_only_the_damaged_events_of_a_kept_run_name(store):
    runs = store.open().runs
    last = runs.info(store.run).model_copy(update={"run_id": "30000101-000000-0000000"})
    runs.create(last)
    runs.append(last.run_id, 0, [store.open().outputs.announce(store.edit)])
    store.spoil(f"runs/{last.run_id}/events/00000000.jsonl", DAMAGE["emptied"])
    (junk := store.open().outputs.begin("crashed") / "junk").write_text("x")
    store.gc(last=1)
    assert store.find(store.edit) == store.edit
    assert not junk.exists()
    store.gc(last=0)
    assert not store.outputs()


@each_damage
@pytest.mark.parametrize("name", ["records.jsonl", "output/retentia-model.json"])
def test_an_output_with_a_damaged_file_is_named_and_is_a_miss(store, capsys, damage, name):
    file = store.spoil(f"attempts/{store.edit.attempt}/{name}", damage)
    assert store.find(store.edit) is None
    assert file in capsys.readouterr().err


def test_a_key_with_a_damaged_manifest_or_a_stray_file_can_be_published_again(store):
    store.spoil(f"keys/{store.base.key}/000000001.json", DAMAGE["cut short"])
    (store.root / "keys" / store.base.key / "000000001 (copy).json").touch()
    outputs, attempt = store.open().outputs, new_attempt()
    outputs.begin(attempt)
    assert outputs.publish(store.base.key, attempt, "run") == store.find(store.base) is not None


@each_damage
def test_a_run_whose_description_is_damaged_stays_the_last_and_keeps_its_outputs(store, damage):
    last = store.project.runs["training"]
    store.spoil(f"runs/{last}/run.json", damage)
    before = store.outputs()
    store.gc()
    assert store.outputs() == before
    assert EarlierRuns(store.open()).stored("last/hope")[1].run_id == last


def test_no_damaged_file_of_a_run_ends_a_command_or_takes_rows_from_sql(store, capsys):
    def rows():
        return query("from stages join runs using (run_id) order by all", workspace=folder)

    folder, chance = store.project.folder, random.Random(0)
    expected, events = rows(), sorted(store.root.glob(f"runs/{store.run}/events/*"))
    chosen = [events[0], events[-1], *chance.sample(events[1:-1], 4)]
    for number, file in enumerate([*chosen, events[0].parent.with_name("run.json")]):
        whole = file.read_bytes()
        store.spoil(file, list(DAMAGE.values())[number % len(DAMAGE)])
        if number == 5:
            file.unlink()
        workspace = store.open()
        following.status(workspace, None)
        following.status(workspace, store.run)
        following.logs(workspace, store.run, None, follow=False)
        with contextlib.suppress(UsageError):
            store.stored("consolidate")
        Cursor(workspace.runs, workspace.runs.find(store.run), DuckDBReplay(workspace)).catch_up()
        assert str(file) in capsys.readouterr().err
        assert rows().equals(expected)
        file.write_bytes(whole)


def test_sync_rebuilds_all_that_a_damaged_store_still_has(store):
    runs = store.project.runs
    store.spoil(f"runs/{runs['facts']}/events/00000000.jsonl", DAMAGE["zeroed"])
    store.spoil(f"runs/{runs['sequence']}/run.json", DAMAGE["a list"])
    for name in ("results.duckdb", "mlflow.db"):
        (store.project.folder / name).unlink()
    assert store.project.call("sync").stderr.count("is damaged") == 2
    done = query("from stages where status = 'done'", workspace=store.project.folder)
    assert {"wise", "hope"} <= set(done.stage)


@pytest.mark.parametrize("damage", [DAMAGE["cut short"], lambda x: x[:300_000].ljust(len(x))])
def test_a_damaged_database_is_named_with_the_way_out(store, damage):
    folder = store.project.folder
    store.spoil(folder / "results.duckdb", damage)
    with pytest.raises(UsageError, match=r"results.duckdb cannot be read.*delete it"):
        query("from results", workspace=folder)
    with pytest.raises(UsageError, match=r"results.duckdb cannot be read.*delete it"):
        report(store.open(), (), folder / "report.html")


def test_a_damaged_mlflow_file_is_named_with_the_way_out(store):
    store.spoil(store.project.folder / "mlflow.db", DAMAGE["cut short"])
    with pytest.raises(TrackingError, match=r"mlflow.db is damaged, so delete it"):
        Tracking(store.open())


@each_damage
def test_a_damaged_heartbeat_lease_format_draw_or_digest_is_a_miss(store, damage, monkeypatch):
    monkeypatch.setattr(files, "SMALL_BYTES", 0)
    workspace, folder = store.open(), store.project.folder

    def digest():
        return files.FileIndex(workspace.storage, {}).find("x", folder, "facts.csv").digest

    expected, ledger = digest(), Ledger(workspace.storage, "search")
    ledger.write(0, Draw(params={}))
    workspace.runs.beat("other")
    assert Leases(workspace.runs, "other").acquire("key")
    for pattern in ("heartbeats/*", "keys/key/*", "format.json", "searches/*/*", "digests/*"):
        store.spoil(next(store.root.glob(pattern)), damage)
    store.open().prepare()
    assert json.loads((store.root / "format.json").read_text()) == {"format": 1}
    assert Leases(workspace.runs, "mine").acquire("key")
    assert ledger.read(0) is None
    assert digest() == expected
    store.gc()
    assert not list(store.root.glob("heartbeats/*"))


@pytest.mark.parametrize("text", ["", "[1]", '{"name": 5, "commit": "a"}'])
def test_a_damaged_pin_is_named_and_is_a_miss(tmp_path, capsys, text):
    (file := tmp_path / "pin.json").write_text(text)
    assert HubPins(tmp_path).pinned() == []
    assert str(file) in capsys.readouterr().err


def test_all_of_an_output_is_on_the_disk_before_its_key_appears(tmp_path, monkeypatch):
    outputs, flushed, fsync = Workspace.at(tmp_path).outputs, [], os.fsync
    root = outputs.storage.root
    key = root / "keys" / "key" / "000000001.json"

    def watched(descriptor):
        flushed.append((os.fstat(descriptor).st_ino, key.exists()))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", watched)
    (outputs.begin("one") / "deep" / "empty").mkdir(parents=True)
    (outputs.folder("one") / "deep" / "weights").write_text("x")
    outputs.folder("one").with_name("records.jsonl").write_text("y")
    outputs.publish("key", "one", "run")
    early = [root / "attempts", *Path(root, "attempts").rglob("*"), key]
    assert {(path.stat().st_ino, False) for path in early} <= set(flushed)
    assert {(path.stat().st_ino, True) for path in key.parents[:2]} <= set(flushed)


def test_a_quick_stage_waits_for_no_disk_and_is_flushed_before_its_run_records_it(
    store, monkeypatch
):
    workspace, waits = store.open(), []
    outputs, flush = workspace.outputs, workspace.storage.flush
    info = workspace.runs.info(store.run).model_copy(update={"run_id": "run"})
    journal = Journal(workspace.runs, info, lambda *_: None)
    monkeypatch.setattr(os, "fsync", lambda _: waits.append("file"))
    monkeypatch.setattr(workspace.storage, "flush", lambda: waits.append(flush() or "all"))
    outputs.begin("quick")
    made = store.base.provenance.model_copy(update={"seconds": 0.01})
    manifest = outputs.publish("key", "quick", "run", provenance=made)
    assert waits == []
    journal.emit(outputs.announce(manifest))
    journal.close()
    assert waits[:2] == ["all", "file"]
