"""Making a corpus: spool the text, hold some out, get the tokenizer, write the shards.

The whole text goes into one scratch file, so that a stream can be measured, split and read again.
"""

import hashlib
import math
import os
import re
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from retentia.components.corpus.documents import Document
from retentia.components.corpus.settings import Pretrained, Settings
from retentia.components.corpus.tokens import TOKENIZER, Manifest, Split, write_manifest
from retentia.components.corpus.vocabularies import byte_tokenizer, pretrained_tokenizer, train_bpe
from retentia.components.data.messages import Note, quoted, warn

SEPARATOR = b"\xff"  # between documents: UTF-8 never has this byte
BLOCK_BYTES = 2**16
_BPE_SAMPLE_BYTES = 64 * 2**20  # the trainer keeps every distinct word in memory

# Where a block may end, best first; each finds the last such place. Tokenizers split their input
# before a space that stands between words, so a cut there changes no token.
_CUTS = [
    re.compile(rb"(?s).+(?:(?=\xff)|(?<=[!-~])(?= [!-~]))"),
    re.compile(rb"(?s).*\S(?=\s)"),
    re.compile(rb"(?s).+(?=[^\x80-\xbf])"),  # between characters
]


@dataclass(frozen=True)
class Stretch:
    """A range of the scratch file's bytes."""

    file: IO[bytes]
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    def blocks(self) -> Iterator[bytes]:
        """Where they end depends on the text alone."""
        position = self.start
        while position < self.stop:
            self.file.seek(position)
            block = self.file.read(min(BLOCK_BYTES, self.stop - position))
            if position + len(block) < self.stop:
                block = next(found[0] for cut in _CUTS if (found := cut.match(block)))
            position += len(block)
            yield block

    def split_off(self, size: int) -> tuple["Stretch", "Stretch"]:
        """The rest, and the last `size` bytes with what completes their first character."""
        cut = self.stop - size
        while cut > self.start and self._byte(cut) & 0xC0 == 0x80:
            cut -= 1
        return Stretch(self.file, self.start, cut), Stretch(self.file, cut, self.stop)

    def _byte(self, position: int) -> int:
        self.file.seek(position)
        return int.from_bytes(self.file.read(1))


def spool(documents: Iterable[Document], file: IO[bytes]) -> Stretch:
    """Append the documents to the scratch file."""
    start = file.seek(0, os.SEEK_END)
    for number, document in enumerate(documents):
        if number:
            file.write(SEPARATOR)
        file.writelines(document)
    return Stretch(file, start, file.tell())


@dataclass(frozen=True)
class Encoded:
    tokens: NDArray[np.uint32]
    size: int  # of the block
    separators: int
    altered: str = ""  # the first text that its tokens do not spell


Encoder = Callable[[bytes], Encoded]


def encode_bytes(block: bytes) -> Encoded:
    """What `byte_tokenizer` gives, without its cost."""
    tokens = np.frombuffer(block, np.uint8).astype(np.uint32)
    tokens[tokens == SEPARATOR[0]] = 256
    return Encoded(tokens, len(block), block.count(SEPARATOR))


class TextEncoder:
    """Adds no token of its own, and takes text that spells a special token as text."""

    def __init__(self, tokenizer: PreTrainedTokenizerFast, *, verify: bool) -> None:
        self._backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._backend.no_truncation()
        self._backend.no_padding()
        self._backend.encode_special_tokens = True
        self._end, self._end_text = tokenizer.eos_token_id, str(tokenizer.eos_token)
        self._verify = verify

    def __call__(self, block: bytes) -> Encoded:
        tokens, altered = [], ""
        for part in block.split(SEPARATOR):
            ids = self._encode(text := part.decode())
            if self._verify and not altered:
                altered = self._difference(text, ids)
            tokens += [*ids, self._end]
        return Encoded(
            np.array(tokens[:-1], np.uint32), len(block), block.count(SEPARATOR), altered
        )

    def _encode(self, text: str) -> list[int]:
        # Unlike `encode`, this lets other threads run.
        ids = self._backend.encode_batch_fast([text], add_special_tokens=False)[0].ids
        if self._end in ids and len(self._end_text) > 1 and self._end_text in text:
            # Unigram models find the end token among their ordinary pieces, unless it is cut.
            head, tail = self._end_text[0], self._end_text[1:]
            first, *rest = text.split(self._end_text)
            parts = [first + head, *(tail + each + head for each in rest[:-1]), tail + rest[-1]]
            return [token for part in parts for token in self._encode(part)]
        return ids

    def _difference(self, text: str, ids: list[int]) -> str:
        # SentencePiece adds or drops a space at the start.
        given, spelt = text.lstrip(" "), self._backend.decode(ids, False).lstrip(" ")
        if given == spelt:
            return ""
        at = next((i for i, letter in enumerate(given) if letter != spelt[i : i + 1]), 0)
        return given[at : at + 30]


def encode_blocks(blocks: Iterable[bytes], encoder: Encoder, threads: int) -> Iterator[Encoded]:
    """In order, and never more than a few blocks ahead of the reader."""
    pending: deque[Future[Encoded]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for block in blocks:
            pending.append(pool.submit(encoder, block))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def build_corpus(
    settings: Settings,
    folder: Path,
    threads: int = 1,
    note: Note = warn,
    progress: Callable[[int, int], None] = lambda done, total: None,  # in bytes
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    given = settings.tokenizer  # a pretrained one is loaded first, since that may fail
    loaded = pretrained_tokenizer(*given) if isinstance(given, Pretrained) else None
    with tempfile.TemporaryFile(dir=folder) as scratch:  # the system's folder may lie in memory
        train = spool(settings.documents(note), scratch)
        if settings.validation_text:
            validation = spool(settings.validation_documents(note), scratch)
        else:
            train, validation = _hold_out(train, settings, note)
        tokenizer = loaded if loaded is not None else _own_tokenizer(settings, train, note)
        encoder: Encoder = encode_bytes
        if given != "bytes":
            encoder = TextEncoder(tokenizer, verify=loaded is not None)
        vocabulary = max(tokenizer.get_vocab().values()) + 1
        dtype = "<u2" if vocabulary <= 2**16 else "<u4"

        def encode(name: str, stretch: Stretch) -> Iterator[Encoded]:
            done, noted = stretch.start, False
            for block in encode_blocks(stretch.blocks(), encoder, threads):
                if block.altered and not noted:
                    noted = True
                    note(
                        f"The tokenizer changes or drops some of the {name} text, first at "
                        f"{quoted(block.altered)}. `bytes` and `bpe` keep all text."
                    )
                progress(done := done + block.size, validation.stop)
                yield block

        splits = {
            name: _write_split(encode(name, stretch), folder, name, dtype, settings.shard_tokens)
            for name, stretch in (("train", train), ("validation", validation))
        }
    tokenizer.save_pretrained(saved := folder / TOKENIZER)
    files = sorted(x.relative_to(saved).as_posix() for x in saved.rglob("*") if x.is_file())
    digest = hashlib.sha256(tokenizer.backend_tokenizer.to_str().encode()).hexdigest()[:32]
    manifest = Manifest(vocabulary, tokenizer.eos_token_id, dtype, digest, files, splits)
    write_manifest(manifest, folder)


def _hold_out(text: Stretch, settings: Settings, note: Note) -> tuple[Stretch, Stretch]:
    size = max(1, round(settings.validation * text.size))
    if settings.validation_bytes is not None and size > settings.validation_bytes:
        size = settings.validation_bytes
        note(f"Held out the last {size:,} bytes, the most that `validation_bytes` allows.")
    train, validation = text.split_off(size)
    if not train.size:
        raise ValueError(
            f"Nothing of the text's {text.size:,} bytes is left to train on. "
            "Give more text, or lower `validation`."
        )
    return train, validation


def _own_tokenizer(settings: Settings, train: Stretch, note: Note) -> PreTrainedTokenizerFast:
    if settings.tokenizer == "bytes":
        return byte_tokenizer()
    if (stride := math.ceil(train.size / _BPE_SAMPLE_BYTES)) > 1:
        note(f"BPE was trained on 1/{stride} of the training text, spread evenly over it.")
    sample = islice(train.blocks(), 0, None, stride)
    texts = (part.decode() for block in sample for part in block.split(SEPARATOR))
    tokenizer = train_bpe(texts, settings.bpe_vocabulary)
    if len(tokenizer) < settings.bpe_vocabulary:
        note(
            f"The text has too few distinct words for {settings.bpe_vocabulary:,} tokens, so the "
            f"vocabulary has {len(tokenizer):,}."
        )
    return tokenizer


def _write_split(
    blocks: Iterable[Encoded], folder: Path, split: str, dtype: str, shard_tokens: int
) -> Split:
    shards: dict[str, int] = {}
    written = size = 0
    for block in blocks:
        size += block.size - block.separators
        tokens = block.tokens.astype(dtype)
        while len(tokens):
            index, filled = divmod(written, shard_tokens)
            part, tokens = tokens[: shard_tokens - filled], tokens[shard_tokens - filled :]
            name = f"{split}-{index:05}.bin"
            with (folder / name).open("ab" if filled else "wb") as shard:
                shard.write(part.tobytes())
            shards[name] = filled + len(part)
            written += len(part)
    return Split(shards, size)
