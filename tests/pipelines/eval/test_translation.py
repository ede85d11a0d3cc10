"""Invented and given languages, and what each protocol has read when it is tested."""

import pytest
import sacrebleu
import torch

from retentia.components.incremental.languages import (
    Parallel,
    invent_languages,
    load_languages,
    read_languages,
)
from retentia.components.models.folder import load_model, load_tokenizer
from retentia.components.streaming.learner import Learner
from retentia.pipelines.data.languages import languages
from retentia.pipelines.eval.translation import TranslationLevels, translation
from tests.pipelines.lessons import Recorder
from tests.tiny import write_tiny_model

TABLE = """language,source,english,split
Ka,mi,one,
Ka,lo,two,
Ka,mi lo,one two,test
Zu,ta,red,
Zu,ta ta,red red,test
"""


def test_an_invented_language_can_be_decoded_from_its_examples():
    orders = [(0, 1, 3, 2), (2, 1, 0, 3)]  # of adjective, subject, verb and object
    for language, order in zip(invent_languages(32, 12, 0), orders, strict=True):

        def aligned(items, order=order):
            for item in items:
                words = [x for x in item.target.lower().rstrip(".").split() if x != "the"]
                yield from zip(item.source.split(), (words[x] for x in order), strict=True)

        known = set(aligned(language.examples))
        assert len(known) == len(dict(known)) == 12 and set(aligned(language.tests)) <= known
        assert len(language.tests) == 12 and not set(language.tests) & set(language.examples)
    with pytest.raises(ValueError, match="Change either"):
        invent_languages(270, 1, 0)


def test_a_table_keeps_its_test_sentences_out_of_the_examples(tmp_path):
    (path := tmp_path / "a.csv").write_text(TABLE + "ka,Mi lo,one two,\nXi,a,b,\nXi,c,d,\n")
    first, _, third = read_languages(path, (notes := []).append)
    assert first.examples == [Parallel("mi", "one"), Parallel("lo", "two")]
    assert first.tests == [Parallel("mi lo", "one two")] and "left out: 1" in notes[0]
    assert len(third.tests) == len(third.examples) == 1
    for text, message in [(TABLE + "Xi,a,b,", "'Xi' needs a sentence"), (TABLE[:52], "one lang")]:
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            read_languages(path, pytest.fail)


@pytest.mark.parametrize("levels", [None, TranslationLevels((4, 8), rate=1, layers=":")])
def test_each_protocol_equals_reading_its_text_and_generating(levels, tmp_path):
    folder, ctx = write_tiny_model(tmp_path / "m", num_hidden_layers=2), Recorder(tmp_path, None)
    (tmp_path / "a.csv").write_text(TABLE)
    languages(ctx, path=tmp_path / "a.csv")
    translation(ctx, folder, tmp_path, levels=levels, dtype="float32")

    model, tokenizer = load_model(folder, dtype="float32"), load_tokenizer(folder)
    ka, zu = "Ka: mi\nEnglish: one\nKa: lo\nEnglish: two\n", "Zu: ta\nEnglish: red\n"
    streams = [("apart_1", [ka]), ("apart_2", [zu]), ("sequence_1", [ka, zu])]
    for (name, texts), sample in zip(streams, ctx.samples, strict=False):
        learner = Learner(model, levels or TranslationLevels(rate=0))
        for text in texts:
            learner.read(tokenizer.encode(text))
        prompt = f"{''.join(texts)}{sample['language']}: {sample['source']}\nEnglish:"
        tokens = torch.tensor([tokenizer.encode(prompt)])
        with learner.applied():
            written = model.generate(
                tokens, max_new_tokens=2 * len(tokenizer.encode(sample["target"]))
            )
        line = tokenizer.decode(written[0, tokens.shape[1] :], skip_special_tokens=True)
        assert sample["translation"] == (line := line.partition("\n")[0].strip())
        assert (
            ctx.metrics[f"chrf_{name}"] == sacrebleu.sentence_chrf(line, [sample["target"]]).score
        )


def test_a_short_prompt_holds_the_latest_examples(tmp_path):
    folder, ctx = write_tiny_model(tmp_path / "m", num_hidden_layers=1), Recorder(tmp_path, None)
    (tmp_path / "a.csv").write_text(TABLE)
    languages(ctx, path=tmp_path / "a.csv")
    translation(ctx, folder, tmp_path, prompt_tokens=25, dtype="float32")
    assert [x.name for x in load_languages(tmp_path)] == ["Ka", "Zu"]
    shown = [row["examples in the prompt"] for row in ctx.tables["Translation"]]
    assert shown == ["1 of 2", "1 of 1", "0 of 2", "1 of 1"]
