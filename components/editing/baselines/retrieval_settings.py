"""The settings of `retrieval`. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.naming import Count, Settings, Share


@dataclass(frozen=True)
class RetrievalSettings(Settings):
    """Retrieval changes no weight. It puts the records that best match a question into its prompt.

    BM25+ ranks the records by the English stems of the user's last turn, so a question that shares
    no word with its fact does not find it. A fact is shown as two earlier exchanges, which a small
    model follows better than one. A material's text opens the user's turn.

    Perplexities and the likelihoods of other tasks are taken without retrieval, and `eval.harness`
    refuses the model. In Python, `load_model` attaches the records. Retentia's `generate` uses them
    and Transformers' does not: `retentia.components.models.attachments.recalled(model, prompt)`
    gives what the model is to read.

    Args:
        shown: The most records in one prompt.
        overlap: The least share of words that a record must have in common with the question:
            of the question's or of the record's own, whichever are fewer.
    """

    shown: Count = 1
    overlap: Share = 0.5
