"""InCA (Momeni et al. 2025): an external learner shortlists classes, and the frozen model picks.

The model tags each text. A class keeps the mean embedding of its tags and a summary, and all share
one covariance. A tag's embedding is the mean of the model's own token embeddings.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from retentia.components.incremental.inca_settings import InCASettings
from retentia.components.incremental.intents import Labelled
from retentia.components.incremental.interface import Classifier, shown
from retentia.components.models.chat import Chat
from retentia.components.models.generation import Request, generate

_TAGGING = """Text: my tulips keep wilting in the shade
Keywords: tulips, wilting, shade
Text: Who painted this portrait of the queen?
Keywords: painted, portrait, queen
Text: please sharpen the chisels before noon
Keywords: sharpen, chisels, noon
Text: {}
Keywords:"""
_SUMMARISING = """Texts:
- my tulips keep wilting
- why are the roses turning brown
Intent: sick plants
Summary: My plants are wilting or turning brown.
Texts:
{}
Intent: {}
Summary:"""


class InCA(Classifier):
    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        seed: int,
        settings: InCASettings,
    ) -> None:
        super().__init__(model, tokenizer, seed)
        self.settings, self.vectors = settings, model.get_input_embeddings().get_parameter("weight")
        self.means: dict[str, Tensor] = {}
        self.summaries: dict[str, str] = {}
        self.scatter = torch.zeros(2 * self.vectors.shape[1:]).double()  # Σ over classes' own
        self._tags: dict[str, list[str]] = {}  # a test item is asked after every group

    def learn(self, examples: Sequence[Labelled]) -> None:
        embedded, prompts = self.embed_tags([x.text for x in examples]), {}
        for label in dict.fromkeys(x.label for x in examples):
            own = [index for index, x in enumerate(examples) if x.label == label]
            tags = torch.cat([embedded[index] for index in own])  # [tags, d]
            self.means[label] = mean = tags.mean(0)
            self.scatter += (tags - mean).T @ (tags - mean) / len(tags)
            lines = (f"- {examples[x].text}" for x in own[: self.settings.summary_examples])
            prompts[label] = _SUMMARISING.format("\n".join(lines), label)
        written = self._write(list(prompts.values()), self.settings.summary_tokens)
        self.summaries |= zip(prompts, written, strict=True)

    def classify(self, texts: Sequence[str], labels: Sequence[str]) -> list[str]:
        queries = []
        for text, distances in zip(texts, self.distances(texts, labels), strict=True):
            near = [labels[x] for x in distances.argsort(stable=True)[: self.settings.shortlist]]
            lines = [shown(Labelled(self.summaries[label], label)) for label in near]
            queries.append(("".join(reversed(lines)), text, near))  # the nearest beside the text
        return self.likeliest(queries)

    def distances(self, texts: Sequence[str], labels: Sequence[str]) -> Tensor:
        """[texts, labels]: the mean Mahalanobis distance of a text's tags from each class."""
        shared, share = self.scatter / len(self.means), self.settings.shrinkage
        size = float(shared.diagonal().mean()) or 1.0
        covariance = (1 - share) * shared + share * size * torch.eye(len(shared)).double()
        whiten = torch.linalg.cholesky(covariance).inverse().T
        means = torch.stack([self.means[label] for label in labels]) @ whiten
        return torch.stack([torch.cdist(x @ whiten, means).mean(0) for x in self.embed_tags(texts)])

    def embed_tags(self, texts: Sequence[str]) -> list[Tensor]:
        """[tags, d] for each. A text for which the model writes no tag is its own."""
        new = [text for text in dict.fromkeys(texts) if text not in self._tags]
        lines = self._write([_TAGGING.format(text) for text in new], self.settings.tag_tokens)
        for text, line in zip(new, lines, strict=True):
            tags = dict.fromkeys(tag.strip(" .").lower() for tag in line.split(","))
            self._tags[text] = [tag for tag in tags if tag] or [text]
        return [torch.stack([self._embed(tag) for tag in self._tags[text]]) for text in texts]

    def _embed(self, tag: str) -> Tensor:
        tokens = self.tokenizer.encode(f" {tag}", add_special_tokens=False)
        return normalize(self.vectors[tokens].detach().cpu().double().mean(0), dim=0)

    def _write(self, prompts: Sequence[str], tokens: int) -> list[str]:
        """The line that follows each."""
        requests = [
            Request(Chat.of(x), tokens, "InCA's prompt", stop=lambda text: "\n" in text, raw=True)
            for x in prompts
        ]
        replies = generate(self.model, self.tokenizer, requests)
        return [reply.text.partition("\n")[0].strip() for reply in replies]
