"""Times batched generation beside one `generate` call per question: python benchmarks/generation.py

Both decode greedily with the same model, so their replies must agree. The model is random, with
SmolLM2-135M's shape, and the questions are random words under a chat template.
"""

import argparse
import random
import time
from collections.abc import Callable, Sequence

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedModel, PreTrainedTokenizerFast

from retentia.components.models.chat import Chat, encode_prompt
from retentia.components.models.generation import Request, generate
from retentia.components.models.precision import choose_dtype

VOCABULARY = 49152
# Shared tokens: SmolLM2's default system prompt; that and a passage or some solved examples.
CASES = {"Bare questions": 24, "With a context": 200}
TEMPLATE = "{% for message in messages %}{{ message.content }} {% endfor %}3 4 5 6 7"

Replies = list[tuple[int, ...]]


def random_model(layers: int) -> PreTrainedModel:
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=layers,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
        initializer_range=1 / 24,
        eos_token_id=None,  # each reply has its own length instead
        pad_token_id=0,
    )
    torch.manual_seed(0)
    return LlamaForCausalLM(config).eval()


def number_tokenizer() -> PreTrainedTokenizerFast:
    """Each token is written as its number."""
    tokenizer = Tokenizer(models.WordLevel({str(x): x for x in range(VOCABULARY)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=TEMPLATE)


def invent_requests(count: int, shared: int) -> list[Request]:
    """Questions of 8 to 16 tokens, whose replies take 8 to 24."""
    draws = random.Random(0)

    def text(length: int) -> str:
        return " ".join(map(str, draws.choices(range(1, VOCABULARY), k=length)))

    system = text(shared)
    prompts = [Chat.of(text(draws.randint(8, 16)), system) for _ in range(count)]
    return [Request(prompt, draws.randint(8, 24)) for prompt in prompts]


def one_by_one(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, requests: Sequence[Request]
) -> Replies:
    replies = []
    for request in requests:
        prompt = torch.tensor([encode_prompt(tokenizer, request.prompt)], device=model.device)
        output = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=request.max_tokens,
            do_sample=False,
        )
        replies.append(tuple(output[0, prompt.shape[1] :].tolist()))
    return replies


def batched(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, requests: Sequence[Request]
) -> Replies:
    return [reply.tokens for reply in generate(model, tokenizer, requests)]


def timed(work: Callable[..., Replies], *arguments: object) -> tuple[float, Replies]:
    """The replies are Python's numbers, so a GPU has finished when they are there."""
    start = time.perf_counter()
    replies = work(*arguments)
    return time.perf_counter() - start, replies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--questions", type=int, default=48)
    parser.add_argument("--layers", type=int, default=30)
    arguments = parser.parse_args()
    dtype = choose_dtype(arguments.dtype, arguments.device)
    model = random_model(arguments.layers).to(arguments.device, dtype)
    tokenizer = number_tokenizer()
    place = torch.cuda.get_device_name() if arguments.device == "cuda" else arguments.device
    print(f"{place}, {torch.get_num_threads()} threads, {dtype}; {arguments.questions} questions\n")
    for work in (one_by_one, batched):  # warms up
        work(model, tokenizer, invent_requests(1, 8))

    print("| Case | Shared tokens | One call each | Batched | Speed | Same replies |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name, shared in CASES.items():
        requests = invent_requests(arguments.questions, shared)
        slow, expected = timed(one_by_one, model, tokenizer, requests)
        fast, actual = timed(batched, model, tokenizer, requests)
        same = sum(ours == theirs for ours, theirs in zip(actual, expected, strict=True))
        print(
            f"| {name} | {shared} | {slow:.1f} s | {fast:.1f} s | {slow / fast:.1f}× "
            f"| {same} of {len(requests)} |",
            flush=True,
        )
        # In bfloat16, rounding settles a random model's many near ties either way.
        if dtype == torch.float32 and same < len(requests):
            raise SystemExit("The replies differ.")


if __name__ == "__main__":
    main()
