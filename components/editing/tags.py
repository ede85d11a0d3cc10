"""Tags, by which the keys of `keyed` know what the user's last turn is about.

At the end of a prompt a model's state tells well what is asked, and badly about whom: "Orm Dairy"
and "Orm Bakery" look alike there, and a greeting drowns both. At a name's own last token the state
tells it exactly. So that token gets a tag with the subject's random code, for attention to carry.

A tag is loud, so it is added late, where it harms few layers. But late layers have forgotten which
token they are at. So a key in an early layer knows the name and leaves a faint mark for them.
Where the code arrives, a flag passes on how surely the question asks for the fact, and a thread
runs along its answer.
"""

import random
import re
from collections.abc import Sequence
from functools import cache, cached_property, partial
from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad
from transformers import PreTrainedTokenizerBase

from retentia.components.data.examples import Example
from retentia.components.data.phrasebook import PROMPTS, Phrasebook
from retentia.components.data.records import Record, normalised
from retentia.components.data.wording import find_names, find_subject, similar_names, whole
from retentia.components.editing.carrier import (
    CODE,
    Carrier,
    in_pairs,
    train_carrier,
    with_turn,
)
from retentia.components.editing.detector import COARSE_RIDGE, Detector
from retentia.components.editing.interface import Case
from retentia.components.editing.keyed_settings import KeyedSettings
from retentia.components.editing.keys import SHARPNESS, KeyedWrite, fit_keys, whitening
from retentia.components.editing.layer_reader import LayerReader, Tokens, Writes
from retentia.components.models.chat import Chat, encode_prompt
from retentia.components.models.ffn import read_matrices
from retentia.components.models.packing import shared_length

_MARK, _FLAG, _THREAD = 0.5, 0.35, 0.2  # their lengths, in that of the stream
# Between these scores of its key, a mark, a tag, a flag and a thread rise to their full size.
_MARKING, _TAGGING, _FLAGGING, _THREADING = (0.57, 0.71), (0.42, 0.58), (0.35, 0.55), (0.38, 0.54)
_ASKED_RIDGE = 0.03
_SHRINKAGE = 0.2  # of the phrasebook's covariance, for each dimension per prompt
_OPENINGS, _REPEATS = 8, 3  # earlier turns that name the subject, and the questions after each
_REPLIES = ("Yes.", "In 1984.", "I am not sure about that.")  # to those turns
_LEAD_WORDS = 6  # the most that come before a name, in the turns that a mark is fitted on
_LIKENESS = 0.4  # the cosine between a subject's code and the wrong one that its keys are shown


@cache
def tagged_subject(fact: Record) -> str | None:
    """The subject, if it is given or is a name. Paraphrases would not repeat any other guess."""
    subject = find_subject(fact.question, fact.subject)
    is_given = subject and normalised(subject) == normalised(fact.subject or "")
    if not subject or not (is_given or find_names(f"of {subject}")):
        return None
    return re.sub(r"(?<=\w)[^\w+#]+$", "", subject)  # a closing mark may join the next in a token


def up_to_mentions(tokenizer: PreTrainedTokenizerBase, chat: Chat, subject: str) -> list[Tokens]:
    """The chat's tokens up to the end of each mention of `subject` by the user."""
    tokens = tuple(encode_prompt(tokenizer, chat))
    # Where the turn ends in it, something must follow, or the two would agree beyond it.
    cut = (
        with_turn(chat, index, text[: found.end()] + " §" * (not text[found.end() :].strip()))
        for index, message in enumerate(chat.messages)
        if message.role == "user" and (text := message.content)
        for found in re.finditer(whole(subject), text, re.IGNORECASE)
    )
    return [tokens[: shared_length(tokens, encode_prompt(tokenizer, x))] for x in cut]


def _levelling(rows: Tensor) -> Tensor:
    """A basis [d, d] that shrinks what all `rows` share to the size of their differences."""
    mean = normalize(rows.mean(dim=0), dim=0)
    shared = rows @ mean
    kept = (rows - shared[:, None] * mean).norm(dim=1).median() / shared.mean()
    return torch.eye(len(mean)).to(mean) - (1 - kept) * mean[:, None] * mean


class Tagging:
    """Writes the tags of one model's subjects into `layer`, and their marks into `reader.first`."""

    def __init__(self, reader: LayerReader, layer: int, settings: KeyedSettings) -> None:
        self._reader, self._layer, self._settings = reader, layer, settings
        self._tokenizer = reader.bench.tokenizer
        self._phrases = cache(self._read_phrases)

    def writes(
        self,
        case: Case,
        generic: Sequence[Example],
        kept: list[Tokens],
        seed: int,
        *,
        is_tagged: bool,
    ) -> tuple[Writes, list[Writes]]:
        """Those that tag the fact's subject, and others that would give it a wrong code or none.

        Args:
            kept: Earlier facts' sequences, in which nothing new is to be tagged.
            is_tagged: An earlier edit has tagged it already.
        """
        reader, subject = self._reader, tagged_subject(case.fact)
        chats = [x.student for x in case.examples]
        mentions = partial(up_to_mentions, self._tokenizer)
        if not subject or not any(mentions(chat, subject) for chat in chats):
            return {}, []
        others = [] if is_tagged else self._spellings(case, subject, random.Random(seed))
        spellings = [tokens for chat, name in others for tokens in mentions(chat, name)[-1:]]
        ends = {
            x for chat in (*chats, *(chat for chat, _ in others)) for x in mentions(chat, subject)
        }
        sequences = [*map(reader.tokens, case.examples), *([] if is_tagged else kept), *spellings]

        def detector(layer: int, below: Writes, rise: tuple[float, float]) -> Detector:
            reading = reader.read(sequences, layer, below)
            inputs = torch.cat([reading.inputs, reader.generic_inputs(generic, layer)])
            own, lengths = torch.zeros(len(inputs), dtype=torch.bool), set(map(len, ends))
            for tokens, nodes in zip(sequences, reading.nodes, strict=True):
                named = [x - 1 for x in lengths if x <= len(tokens) and tokens[:x] in ends]
                own[nodes[named]] = True
            ffn, basis = reader.decoder.layout.ffns[layer], reader.generic_basis(layer)
            return Detector(ffn, inputs, own.to(inputs.device), rise, basis=basis)

        code, other = (self._random(name, CODE) for name in (subject, f"not {subject}"))
        other = normalize(_LIKENESS * code + (1 - _LIKENESS**2) ** 0.5 * other, dim=0)
        tag, wrong = self._carrier.tags(code), self._carrier.tags(other)
        marks: Writes = {}
        if reader.first < self._layer and not is_tagged:
            marker = detector(reader.first, {}, _MARKING)
            marks = {reader.first: marker.write(self._faint(subject, reader.first, _MARK))}
        reader.carry(self._layer)
        tagger = detector(self._layer, marks, _TAGGING)
        known = tag * is_tagged
        own, *mistaken = (
            {**marks, self._layer: tagger.write(x - known)} for x in (tag, wrong, 0 * tag)
        )
        return {} if is_tagged else own, [*mistaken]

    def flag(
        self,
        case: Case,
        subject: str,
        inputs: Tensor,
        named: Tensor,
        asking: Tensor,
        within: Tensor,
    ) -> KeyedWrite | None:
        """Where the subject's code has arrived, how surely the question asks for the fact.

        One classifier for both would trade the one against the other. A product does not.

        Args:
            inputs: [N, d], those of the layer above the tags.
            named, asking: [N], the ends of prompts that name the subject; that ask for the fact.
            within: [M, d], inputs within turns. The code arrives there too, and nothing is asked.
        """
        fact, layer = case.fact, self._layer + 1
        ffn = self._reader.decoder.layout.ffns[layer]
        if "gate_proj" not in read_matrices(ffn) or asking[named].all():
            return None
        phrases, basis = self._phrases(case.phrasebook)
        agreement = inputs.new_tensor(case.phrasebook.agreement(fact.question, subject))
        rows = torch.cat([inputs[named], phrases[agreement != 0]])
        own = torch.cat([asking[named], agreement[agreement != 0] > 0])
        basis = basis @ _levelling(rows @ basis)
        # In this basis the inputs within turns are far longer, and would set the penalty's scale.
        rows, owners = torch.cat([rows, within]), pad(own.long() - 1, (0, len(within)), value=-1)
        asked = fit_keys(rows, owners, rows.new_zeros(1), _ASKED_RIDGE, basis, typical=len(own))
        # Mid-reply, a state that expects such an answer can pass for both. But it ends no prompt.
        rows = torch.cat([inputs[named], phrases, within])
        ending = (torch.arange(len(rows)) < len(rows) - len(within)).to(owners) - 1
        generic = self._reader.generic_basis(layer)
        ends = fit_keys(rows, ending, rows.new_zeros(1), COARSE_RIDGE, generic)
        detector = Detector(ffn, inputs, named, _FLAGGING, asked.gate / SHARPNESS, veto=ends)
        return detector.write(self._faint(f"{fact.question} {fact.answer}", layer, _FLAG))

    def thread(self, fact: Record, inputs: Tensor, answering: Tensor) -> KeyedWrite | None:
        """A sign at each token of the answer, where its keys would else go by the last few words.

        Args:
            inputs, answering: [N, d], those of the layer above the tags; [N], the answer's own.
        """
        if not answering.any():
            return None
        layer = self._layer + 1
        ffn, basis = self._reader.decoder.layout.ffns[layer], self._reader.generic_basis(layer)
        detector = Detector(ffn, inputs, answering, _THREADING, basis=basis, ridge=COARSE_RIDGE)
        return detector.write(self._faint(f"{fact.answer} {fact.question}", layer, _THREAD))

    def _read_phrases(self, book: Phrasebook) -> tuple[Tensor, Tensor]:
        """Its inputs [N, d], and a basis that shrinks what varies among one attribute's prompts."""
        phrases = self._reader.prompt_ends(book.prompts, self._layer + 1)
        count, width = phrases.shape
        if not count:
            return phrases, torch.eye(width).to(phrases)
        groups = phrases.unflatten(0, (-1, PROMPTS))
        within = groups - groups.mean(dim=1, keepdim=True)
        return phrases, whitening(within.flatten(0, 1), _SHRINKAGE * width / count)

    def _faint(self, name: str, layer: int, share: float) -> Tensor:
        direction = self._random(name, len(self._quiet)).to(self._quiet) @ self._quiet
        return normalize(direction, dim=0) * share * self._reader.generic_length(layer)

    def _spellings(self, case: Case, subject: str, draws: random.Random) -> list[tuple[Chat, str]]:
        """Chats that name the subject, also in lower case or again, or a similar name; and which.

        A name reads differently at its second mention, which a rehearsal has too seldom.
        """
        similar, own = similar_names(subject, draws), [x.student.user for x in case.examples]
        asked = [x.student.user for x in self._reader.bench.generic] + own * 2
        naming, replies = [x for x in own if subject in x], [f"{case.fact.answer}.", *_REPLIES]
        again = [
            Chat.from_turns([question, draws.choice(replies)])
            for question in draws.sample(naming, min(_OPENINGS, len(naming)))
        ]
        made = [(x.then(y), subject) for x in again for y in draws.choices(naming, k=_REPEATS)]
        for number in range(self._settings.similar_names // 3):
            begun = re.split(whole(subject), draws.choice(asked))[0].split()[-_LEAD_WORDS:]
            lead = " ".join([*begun[: draws.randint(0, len(begun))], ""])
            opening = draws.choice(again) if again and number % 2 else Chat()
            names = [subject, *islice(similar, 3), *[subject.lower()] * (number % 4 == 2)]
            made += [(opening.then(f"{lead}{name} ?"), name) for name in names]
        return made

    def _random(self, name: str, width: int) -> Tensor:
        """A unit vector that the seed and the name decide."""
        draws = random.Random(f"{self._settings.seed} {width} {name.casefold()}")
        return normalize(torch.tensor([draws.gauss(0, 1) for _ in range(width)]), dim=0)

    @cached_property
    def _quiet(self) -> Tensor:
        """Draws a vector towards the directions that the stream uses least, where it stands out."""
        reader = self._reader
        streams = torch.cat([x[1:] for x in reader.generic_entries.values()]).float()
        streams = streams.unflatten(1, (reader.decoder.streams, -1)).mean(dim=1)
        return whitening(normalize(streams, dim=1), floor=0.01).to(reader.decoder.device)

    @cached_property
    def _carrier(self) -> Carrier:
        reader, settings = self._reader, self._settings
        pairs = in_pairs(reader.bench.generic, settings.seed)
        entries = reader.generic_entries | reader.load([reader.tokens(x) for x in pairs])
        tokens = {example: reader.tokens(example) for example in (*reader.bench.generic, *pairs)}
        chats = [(example.student, own, entries.get(own)) for example, own in tokens.items()]
        size = reader.generic_length(self._layer)
        with reader.original_model():
            return train_carrier(
                reader.decoder,
                self._tokenizer,
                reader.first,
                self._layer,
                chats,
                size,
                settings.tag_steps,
                settings.seed,
            )
