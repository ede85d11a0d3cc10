"""A tiny model that knows who wrote three books, so that an editor has something to change."""

from functools import cache

import torch

from retentia.components.models.chat import Chat, encode_prompt
from retentia.components.models.layout import find_layout
from tests.tiny import tiny_model, tiny_tokenizer

tokenizer = cache(tiny_tokenizer)


def ask(prompt, book):
    question = f"Who wrote {book}?"
    if prompt == "chat":
        return encode_prompt(tokenizer(), Chat.of(question))
    return tokenizer().encode(question)


@cache
def librarian(family, prompt):
    """A model that has learnt who wrote each book, with its replies by book."""
    model = tiny_model(family, initializer_range=0.05, num_hidden_layers=3)
    for layer in (0, 1):  # so that it reads the subject above the edited layers, as large ones do
        for parameter in find_layout(model).projections(layer)["o_proj"].module.parameters():
            parameter.requires_grad_(False).zero_()
    form = "{}<|im_end|>" if prompt == "chat" else " {}"
    replies = {book: tokenizer().encode(form.format(x)) for book, x in ("XM", "YT", "ZK")}
    tokens = torch.tensor([ask(prompt, book) + reply for book, reply in replies.items()])
    labels = tokens.masked_fill(torch.arange(tokens.shape[1]) < len(ask(prompt, "X")), -100)
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(200):
        if (loss := model(tokens, labels=labels).loss) < 0.15:
            break
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model, replies
