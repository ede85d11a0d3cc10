"""Writes workspace-0.1.0.tar.xz. Run it from a checkout of that release, with its Python:

    PYTHONPATH=. .venv/bin/python /path/to/write_workspace.py

The archive stands for users' data, so it is never written again with a later release.
"""

import os
import shutil
import tarfile
from importlib.metadata import version
from pathlib import Path

import torch
from safetensors.torch import save_file

from retentia.orchestration import load_model
from tests.project import Project
from tests.tiny import write_tiny_model

FOLDER = Path("/tmp/workspace")
TOKENS = torch.arange(3, 43)[None]
FILES = {
    "facts.csv": "question,answer\nWho built the Orm bridge?,Tes Vale\nWho wrote Salt Road?,Milo\n",
    "generic.txt": "What is a cat?\nWhere is the sea?\n",
    "probe.csv": "question,answer\nWhat is ice made of?,water\n",
    "corpus.txt": "".join(f"Ferry {n} leaves pier {n % 7} at {n % 12}.\n\n" for n in range(200)),
}
REHEARSAL = """given_answers: true, generic: generic.txt, probe: probe.csv, questions: 2,
      same_subject: 1, other_subjects: 1, generic_tokens: 4, nearby_tokens: 4, dtype: float32"""
FACTS = f"""
extends: teach-facts
vars: {{model: tiny, facts: facts.csv, probe: probe.csv, width: 4}}
stages:
  rehearse:
    with: {{{REHEARSAL}}}
  consolidate: {{with: {{steps: 4, dtype: float32}}}}
  evaluate: {{with: {{reply_tokens: 4, dtype: float32}}}}
"""
SEQUENCE = f"""
extends: sequential-edit
vars: {{model: tiny, facts: facts.csv, probe: probe.csv, score_every: null}}
stages:
  rehearse:
    with: {{{REHEARSAL}, recasts: 2}}
  edit: {{with: {{dtype: float32}}}}
  evaluate: {{with: {{reply_tokens: 4, dtype: float32}}}}
  trained:
    uses: edit.sequential
    needs: {{model: base, edits: facts, rehearsal: rehearse}}
    with: {{method: {{name: structural, options: {{keys: trained, steps: 2}}}},
      score_every: null, probe: probe.csv, dtype: float32}}
  wise:
    uses: edit.sequential
    needs: {{model: base, edits: facts, rehearsal: rehearse}}
    with: {{method: {{name: wise, options: {{steps: 2}}}},
      score_every: null, probe: probe.csv, dtype: float32}}
"""
TRAINING = """
name: training
stages:
  corpus: {uses: data.corpus, with: {text: corpus.txt}}
  hope:
    uses: train.language_model
    needs: {corpus: corpus}
    with:
      backbone: {width: 16, layers: 1, residual: simplehc,
        mixer: {name: hope, options: {chunk: 16}}, channel: {name: cms, options: {periods: [16]}}}
      steps: 2
      batch: 2
      length: 32
      validation_tokens: 64
  whole: {uses: "line:fit"}
  stopped: {uses: "line:fit", with: {stop: 3}}
"""
LINE = """
@stage
def fit(ctx, *, stop: int | None = None, saved: Path | None = None):
    import torch
    from lightning.pytorch import LightningModule
    from retentia.components.training.trainer import stage_trainer

    class Line(LightningModule):
        def __init__(self):
            super().__init__()
            self.slope = torch.nn.Parameter(torch.zeros(()))

        def training_step(self, x):
            if self.global_step == stop:
                raise InterruptedError
            self.log("loss", loss := (self.slope * x - 2 * x).square().sum())
            return loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), lr=0.3)

    line, loader = Line(), torch.utils.data.DataLoader(torch.arange(1.0, 7))
    try:
        with stage_trainer(ctx, max_epochs=1, checkpoint_seconds=0) as trainer:
            trainer.fit(line, loader, ckpt_path=saved)
    except InterruptedError:
        raise ValueError("It stops here, and leaves its checkpoint.") from None
    ctx.log({"slope": line.slope.item()})
"""
SPECS = {"facts": FACTS, "sequence": SEQUENCE, "training": TRAINING}
MODELS = {"consolidate": "facts", "edit": "sequence", "trained": "sequence"}
UNEXPORTED = {"wise": "sequence", "hope": "training"}


def without_owner(member):
    if member.name.endswith(("__pycache__", "ray.log")):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    assert version("retentia") == "0.1.0"
    FOLDER.mkdir()
    project, runs, logits = Project(FOLDER), {}, {}
    write_tiny_model(FOLDER / "tiny", num_hidden_layers=2, tie_word_embeddings=True)
    project.write_stages("line", LINE)
    for name, text in FILES.items():
        project.write(name, text)
    for name, text in SPECS.items():
        project.call("run", project.write(f"{name}.yaml", text), code=int(name == "training"))
        runs[name] = project.sql("select max(run_id) as id from runs")[0]["id"]
    for stage, run in MODELS.items():
        project.call("export", runs[run], stage, f"expected/{stage}", "--multiple", "1")
    for stage, run in (MODELS | UNEXPORTED).items():
        model, _ = load_model(runs[run], stage, dtype="float32", workspace=FOLDER)
        logits[stage] = model(TOKENS).logits[0, -1].detach().clone()
    save_file(logits, FOLDER / "expected" / "logits.safetensors")
    for view in ("runs", "trials", "stages", "params", "metrics", "samples", "results"):
        project.call("sql", f"from {view}", "--output", f"expected/{view}.parquet")
    with tarfile.open(Path(__file__).with_name("workspace-0.1.0.tar.xz"), "w:xz") as archive:
        for name in sorted(os.listdir(FOLDER)):  # noqa: PTH208
            archive.add(FOLDER / name, name, filter=without_owner)
    shutil.rmtree(FOLDER)


if __name__ == "__main__":
    main()
