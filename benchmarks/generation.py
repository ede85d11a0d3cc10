"""Times generation on a rehearsal's prompts, beside Transformers' batched `generate` and llama.cpp.

All decode greedily, and each is told how long every reply is, so they do the same work. For
llama.cpp, put `llama-server` on the PATH, and convert the model to the same number format:

    python convert_hf_to_gguf.py MODEL_FOLDER --outtype f32 --outfile model.gguf
    python benchmarks/generation.py --gguf model.gguf
"""

import argparse
import json
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.resources import files
from pathlib import Path
from urllib.request import ProxyHandler, build_opener
from urllib.request import Request as HttpRequest

import torch
from measuring import describe
from torch.nn.utils.rnn import pad_sequence

from retentia.components.data.facts import read_edits
from retentia.components.families.facts.rehearsal import rehearse_facts
from retentia.components.families.facts.settings import RehearsalSettings
from retentia.components.models.chat import encode_prompt
from retentia.components.models.folder import load_model, load_tokenizer
from retentia.components.models.generation import ChatModel, Reply, Request
from retentia.components.models.hub import fetch_model

Tokens = list[int]
Call = list[tuple[Tokens, int]]  # each prompt, and how many tokens to write after it


@dataclass(frozen=True)
class Recorded(ChatModel):
    """Keeps each call's work, its replies and its seconds."""

    calls: list[Call] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)

    def generate(self, requests: Sequence[Request], unit: str = "replies") -> list[Reply]:
        start = time.perf_counter()
        replies = super().generate([replace(x, temperature=0.0) for x in requests], unit)
        self.seconds.append(time.perf_counter() - start)
        prompts = [encode_prompt(self.tokenizer, x.prompt) for x in requests]
        lengths = [len(x.tokens) + bool(x.end) for x in replies]
        self.calls.append(list(zip(prompts, lengths, strict=True)))
        self.replies.extend(replies)
        return replies


def by_transformers(lm: ChatModel, rows: int, call: Call) -> list[Tokens]:
    """Prompts of like length run together, and a batch ends with its longest reply."""
    order, found = sorted(range(len(call)), key=lambda i: len(call[i][0])), {}
    for start in range(0, len(order), rows):
        batch = order[start : start + rows]
        prompts = [torch.tensor(call[i][0], device=lm.model.device) for i in batch]
        padded = pad_sequence(prompts, batch_first=True, padding_value=-1, padding_side="left")
        output = lm.model.generate(
            padded.clamp(min=0),
            attention_mask=padded >= 0,
            max_new_tokens=max(call[i][1] for i in batch),
            do_sample=False,
            repetition_penalty=1.0,
        )
        found |= dict(zip(batch, output[:, padded.shape[1] :].tolist(), strict=True))
    return [found[i] for i in range(len(call))]


@contextmanager
def llama_cpp(
    gguf: Path, slots: int, lm: ChatModel, tokens: int
) -> Iterator[Callable[[Call], list[Tokens]]]:
    """Its server batches continuously, and a slot reuses the prefix of its last prompt."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    number = "f32" if lm.model.dtype == torch.float32 else "bf16"
    options = f"--offline --host 127.0.0.1 --port {port} -np {slots} -c {slots * tokens}"
    options += f" -t {torch.get_num_threads()} -ctk {number} -ctv {number} -fa off --cache-ram 0"
    command = ["llama-server", "-m", str(gguf), *options.split()]
    direct = build_opener(ProxyHandler({}))

    def complete(call: Call) -> list[Tokens]:
        def ask(prompt: Tokens, length: int) -> Tokens:
            body = {"prompt": prompt, "n_predict": length, "top_k": 1, "return_tokens": True}
            request = HttpRequest(f"http://127.0.0.1:{port}/completion", json.dumps(body).encode())
            with direct.open(request) as response:
                return json.load(response)["tokens"]

        order = sorted(range(len(call)), key=call.__getitem__)  # so that neighbours share the most
        with ThreadPoolExecutor(slots) as pool:
            found = dict(zip(order, pool.map(lambda i: ask(*call[i]), order), strict=True))
        return [found[i] for i in range(len(call))]

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                try:
                    complete([([1], 1)])
                    break
                except OSError:  # it is still loading
                    time.sleep(0.2)
            else:
                raise SystemExit(f"This failed: {' '.join(command)}")
            yield complete
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--facts", type=int, default=2, help="of the demo's")
    parser.add_argument("--rows", type=int, nargs="*", default=[32], help="in Transformers' batch")
    parser.add_argument("--gguf", type=Path)
    parser.add_argument(
        "--slots", type=int, nargs="*", default=[1, 4], help="of llama.cpp's server"
    )
    given = parser.parse_args()
    folder = Path(given.model) if Path(given.model).is_dir() else fetch_model(given.model, None)
    model = load_model(folder, device=given.device, dtype=given.dtype)
    lm = Recorded(model, load_tokenizer(folder))
    data = Path(str(files("retentia.specs") / "data"))
    facts = read_edits(data / "facts.csv", count=given.facts)
    lists = {x: (data / f"{x}.txt").read_text(encoding="utf-8") for x in ("attributes", "chats")}
    by_transformers(lm, 1, [([1, 2], 2)])  # warms up
    rehearse_facts(
        lm, dict(enumerate(facts)), RehearsalSettings(fragments=6, **lists)
    )  # as teach-facts
    work, ours = [x for call in lm.calls for x in call], sum(lm.seconds)
    print(
        f"{describe(model.device)}; {given.dtype}; {len(work)} prompts of "
        f"{sum(len(x) for x, _ in work)} tokens, {sum(n for _, n in work)} tokens written\n\n"
        "| Generator | Seconds | Times Retentia's | Same replies |\n| --- | ---: | ---: | ---: |\n"
        f"| Retentia | {ours:.1f} | 1.0 | |"
    )

    def compare(name: str, complete: Callable[[Call], list[Tokens]]) -> None:
        start = time.perf_counter()
        theirs = [tokens for call in lm.calls if call for tokens in complete(call)]
        seconds, pairs = time.perf_counter() - start, zip(lm.replies, theirs, strict=True)
        same = sum(x.tokens == tuple(tokens[: len(x.tokens)]) for x, tokens in pairs)
        print(
            f"| {name} | {seconds:.1f} | {seconds / ours:.1f} | {same} of {len(work)} |", flush=True
        )

    for rows in given.rows:
        compare(f"Transformers, batches of {rows}", partial(by_transformers, lm, rows))
    for slots in given.slots if given.gguf else ():
        with llama_cpp(given.gguf, slots, lm, max(len(x) + n for x, n in work) + 1) as complete:
            compare(f"llama.cpp, {slots} slots", complete)


if __name__ == "__main__":
    main()
