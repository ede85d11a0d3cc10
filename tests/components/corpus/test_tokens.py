import json
import random

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from retentia.components.corpus import writing
from retentia.components.corpus.biographies import default_corpus
from retentia.components.corpus.settings import Pretrained, Settings
from retentia.components.corpus.tokens import Corpus
from retentia.components.corpus.writing import build_corpus
from tests.corpora import write_corpus

PROSE = "".join(default_corpus(size=20_000))
PIECES = ["the", " ", "  ", "\n", "\n\n", "\t", "é", "漢字", "🙂", "<|endoftext|>", "'s", "12", "."]


def whole(corpus, split):
    return corpus.read(split, 0, corpus.count(split)).tolist()


def tokenizer_of(corpus, folder):
    """As a model of a type that Transformers does not know would carry it."""
    corpus.copy_tokenizer(folder)
    (folder / "config.json").write_text('{"model_type": "unheard_of"}')
    return AutoTokenizer.from_pretrained(folder)


def save_tokenizer(folder, backend, **special):
    PreTrainedTokenizerFast(tokenizer_object=backend, **special).save_pretrained(folder)
    return Pretrained(folder)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", ["bytes", "bpe"])
def test_the_shards_spell_the_documents(tmp_path, monkeypatch, kind, seed):
    draw = random.Random(seed)
    monkeypatch.setattr(writing, "BLOCK_BYTES", draw.randint(5, 200))
    texts = [
        "x" + "".join(draw.choices(PIECES, k=draw.randint(5, 200)))
        for _ in range(draw.randint(1, 5))
    ]
    options = {"validation": draw.uniform(0.01, 0.6), "shard_tokens": draw.randint(7, 300)}
    corpus = Corpus(write_corpus(tmp_path / "corpus", texts, tokenizer=kind, **options))
    tokens = whole(corpus, "train") + whole(corpus, "validation")
    assert tokens.count(corpus.end_token) == len(texts) - 1
    assert tokenizer_of(corpus, tmp_path).decode(tokens) == "<|endoftext|>".join(texts)
    size = corpus.byte_count("train") + corpus.byte_count("validation")
    assert size == len("".join(texts).encode())


def test_byte_tokens_are_the_bytes_and_the_last_share_is_held_out(tmp_path):
    text = "".join(map(chr, range(14, 0x900))) + "\t\n🙂" + PROSE
    corpus = Corpus(write_corpus(tmp_path / "corpus", text))
    data = list(text.encode())
    held = round(0.05 * len(data))
    assert (whole(corpus, "train"), whole(corpus, "validation")) == (data[:-held], data[-held:])
    tokenizer = tokenizer_of(corpus, tmp_path)
    assert tokenizer.encode(text) == data
    assert len(tokenizer) == corpus.vocabulary == 257
    assert tokenizer.eos_token_id == tokenizer.pad_token_id == corpus.end_token == 256


def test_blocks_and_threads_change_no_token(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "BLOCK_BYTES", 100)
    (file := tmp_path / "a.txt").write_text(PROSE)
    for threads in (1, 3):
        settings = Settings([file], tokenizer="bpe", vocabulary=400)
        build_corpus(settings, tmp_path / str(threads), threads)
    one, three = Corpus(tmp_path / "1"), Corpus(tmp_path / "3")
    at_once = tokenizer_of(one, tmp_path).encode(PROSE[: one.byte_count("train")])
    assert whole(one, "train") == whole(three, "train") == at_once
    assert one.digest == three.digest and one.vocabulary == 400


def test_bpe_learns_nothing_from_held_out_text(tmp_path):
    def digest(name, text):
        folder = write_corpus(
            tmp_path / name, text, tokenizer="bpe", validation=0.9, validation_bytes=5000
        )
        return Corpus(folder).digest

    held = "zyxw " * 1000
    assert digest("a", PROSE + held) == digest("b", PROSE + "q" * 5000) != digest("c", held + PROSE)


def test_a_large_pretrained_vocabulary_keeps_its_ids_and_its_losses_are_named(tmp_path):
    words = {f"w{number}": number for number in range(2**16)} | {"?": 2**16, "</s>": 2**16 + 1}
    backend = Tokenizer(models.WordLevel(words, unk_token="?"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    source = save_tokenizer(tmp_path / "model", backend, eos_token="</s>")
    (file := tmp_path / "a.jsonl").write_text('{"text": "w7 w65535"}\n{"text": "w1 odd"}')
    (held := tmp_path / "b.txt").write_text("w2")
    settings = Settings([file], tokenizer=source, validation_text=[held])
    build_corpus(settings, tmp_path / "corpus", note=(notes := []).append)
    corpus = Corpus(tmp_path / "corpus")
    assert whole(corpus, "train") == [7, 65535, 65537, 1, 65536]
    assert whole(corpus, "validation") == [2]
    assert ["first at 'odd'" in note for note in notes] == [True]


def test_a_unigram_model_takes_its_end_token_in_the_text_as_text(tmp_path):
    backend = Tokenizer(models.Unigram([("</s>", 0.0), *((x, -1.0) for x in "</s>ab")]))
    backend.decoder = decoders.Fuse()
    source = save_tokenizer(tmp_path / "model", backend, eos_token="</s>")
    corpus = Corpus(write_corpus(tmp_path / "corpus", "a</s></s>b</s>ab", tokenizer=source))
    assert whole(corpus, "train") == [1 + "</s>ab".index(x) for x in "a</s></s>b</s>a"]


def test_a_read_crosses_shards_and_fetches_only_those(tmp_path):
    stored = write_corpus(tmp_path / "stored", PROSE[:1000], shard_tokens=100)
    (here := tmp_path / "here").mkdir()
    corpus = Corpus(here, lambda path: path.hardlink_to(stored / path.name))  # fails a second time
    for start, length in [(250, 250), (200, 100), (950, 0)]:
        tokens = corpus.read("train", start, length)
        assert tokens.dtype == np.int64
        assert tokens.tolist() == list(PROSE[start : start + length].encode())
    assert sorted(x.name for x in here.glob("*.bin")) == [f"train-0000{n}.bin" for n in (2, 3, 4)]


def test_what_cannot_be_read_is_named(tmp_path):
    with pytest.raises(ValueError, match="is no corpus"):
        Corpus(tmp_path, lambda path: path.stat())
    corpus = Corpus(write_corpus(tmp_path, PROSE[:100]))
    with pytest.raises(ValueError, match="do not lie within the 95 tokens"):
        corpus.read("train", 90, 6)
    with pytest.raises(ValueError, match="no split 'test'"):
        corpus.count("test")
    (tmp_path / "train-00000.bin").write_bytes(b"cut")
    with pytest.raises(ValueError, match="missing or damaged"):
        corpus.read("train", 0, 1)
    (tmp_path / "corpus.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(ValueError, match="has format 2"):
        Corpus(tmp_path)


def test_the_default_corpus_follows_its_seed_and_its_biographies_hold_the_answers():
    texts = list(default_corpus(0, 20_000))
    assert "".join(texts) == PROSE != "".join(default_corpus(1, 20_000))
    for text in texts:
        biography, *lines = text.splitlines()
        assert lines and all(line.startswith("Question: ") for line in lines[::2])
        assert all(line.removeprefix("Answer: ") in biography for line in lines[1::2])
