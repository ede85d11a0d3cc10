import pytest

from retentia.components.corpus.documents import TextDataset
from retentia.components.corpus.tokens import Corpus
from retentia.orchestration import ModelSource
from retentia.pipelines.data.corpus import corpus
from tests.pipelines.lessons import Recorder
from tests.project import imported
from tests.tiny import tiny_tokenizer


@pytest.fixture
def ctx(tmp_path):
    return Recorder(tmp_path / "output", tmp_path / "parts")


def test_with_no_text_it_makes_a_megabyte_of_its_own(ctx):
    corpus(ctx)
    assert ctx.metrics == {
        "train_tokens": pytest.approx(950_000, rel=0.01),
        "validation_tokens": pytest.approx(50_000, rel=0.01),
        "vocabulary": 257,
        "bytes_per_token": pytest.approx(1, rel=0.01),
    }


def test_a_pretrained_tokenizer_gives_its_own_tokens(ctx, tmp_path):
    (tokenizer := tiny_tokenizer()).save_pretrained(tmp_path / "model")
    a, b, c = files = [tmp_path / f"{name}.txt" for name in "abc"]
    for file in files:
        file.write_text(f"What is the capital of {file.stem}?")
    corpus(
        ctx, text=[b, a], validation_text=c, tokenizer=ModelSource("m", None, tmp_path / "model")
    )
    made = Corpus(ctx.output, ctx.fetch)
    first, second, held = (
        tokenizer.encode(file.read_text(), add_special_tokens=False) for file in (b, a, c)
    )
    both = [*first, tokenizer.eos_token_id, *second]
    assert made.read("train", 0, made.count("train")).tolist() == both
    assert made.read("validation", 0, made.count("validation")).tolist() == held


def test_options_that_cannot_work_are_refused(ctx, tmp_path):
    (file := tmp_path / "a.txt").write_text("é")
    for options, message in [
        ({"text": file}, "left to train on"),
        ({"text": []}, "empty list"),
        ({"text": file, "dataset": TextDataset("owner/name")}, "either `text` or a `dataset`"),
        ({"vocabulary": 500}, "is for `tokenizer: bpe`"),
        ({"tokenizer": ModelSource("m", None, tmp_path)}, "cannot be loaded"),
    ]:
        with pytest.raises(ValueError, match=message):
            corpus(ctx, **options)


def test_planning_finds_held_out_text_among_the_training_text_and_loads_no_model_library(project):
    project.write("texts/a.txt", "Some text.")
    project.write(
        "spec.yaml",
        """
        name: x
        stages:
          corpus: {uses: data.corpus, with: {text: [texts], validation_text: texts/a.txt}}
        """,
    )
    done = project.call("plan", "spec.yaml", code=2, PYTHONPROFILEIMPORTTIME="1")
    assert "in both `text` and `validation_text`" in " ".join(done.stderr.split())
    assert not imported(done.stderr) & {"torch", "transformers"}
