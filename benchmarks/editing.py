"""Time and memory of editing, on random models: python benchmarks/editing.py [editors] [level]

`editors` runs every editor: on a GPU in bfloat16 at the size of a 7B model, and else on a small
one. `level` makes 500 `keyed` edits to a tiny model, to show that their cost does not grow.
"""

import argparse
import gc
import pkgutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, median

import torch
from editing_cases import Inventor, word_tokenizer
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedModel

from retentia.components.data.records import Record
from retentia.components.editing.baselines.key_statistics import save_statistics, second_moments
from retentia.components.editing.baselines.mend_network import save_hypernetwork
from retentia.components.editing.baselines.mend_settings import HypernetworkSettings
from retentia.components.editing.baselines.mend_training import train_hypernetwork
from retentia.components.editing.interface import Bench, Case, Editor
from retentia.components.editing.protocols import EditLog, attempt
from retentia.components.editing.table import ENTRIES
from retentia.components.models.delta import merge_delta
from retentia.components.models.layer_ranges import choose_layers

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SHAPES = {  # vocabulary, d, d_ff, layers, heads
    "7b": (32000, 4096, 11008, 32, 32),
    "small": (4096, 128, 384, 12, 4),
    "tiny": (1024, 64, 256, 4, 2),
}


def random_model(size: str) -> PreTrainedModel:
    vocabulary, hidden, channels, layers, heads = SHAPES[size]
    config = LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=hidden,
        intermediate_size=channels,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        initializer_range=hidden**-0.5,
    )
    torch.manual_seed(0)
    with torch.device(DEVICE):
        dtype = torch.bfloat16 if DEVICE == "cuda" else torch.float32
        return AutoModelForCausalLM.from_config(config, dtype=dtype).requires_grad_(False).eval()


def build(name: str, size: str, scratch: Path) -> tuple[Editor, Inventor]:
    """The editor on a new model, with whatever it takes. None of this is timed."""
    model, entry = random_model(size), ENTRIES[name]
    vocabulary, reporter = model.config.vocab_size, EditLog(DEVICE)
    tokenizer, inventor = word_tokenizer(vocabulary), Inventor(vocabulary)
    generic = tuple(inventor.kept(48) for _ in range(100))
    if "statistics" in entry.inputs and not any(scratch.glob("layer-*")):
        corpus = torch.randint(3, vocabulary, (model.config.intermediate_size // 32, 64)).tolist()
        layers = choose_layers("20%:40%", model.config.num_hidden_layers)
        save_statistics(scratch, model, second_moments(model, corpus, layers, reporter.progress)[0])
    if "hypernetwork" in entry.inputs:
        records = [Record(inventor.words(8), inventor.words(3)) for _ in range(20)]
        unrelated, settings = [x.student.user for x in generic[:8]], HypernetworkSettings(steps=2)
        network = train_hypernetwork(model, tokenizer, records, unrelated, settings, reporter)
        save_hypernetwork(scratch, network, model, [])
    bench = Bench(model, tokenizer, reporter, 0, scratch, scratch, generic)
    names = filter(None, (entry.code, entry.settings, entry.rehearser))
    editor, settings, *rehearser = map(pkgutil.resolve_name, names)
    # A random model can meet a stopping rule before the first step.
    options = {"stop_loss": 0} if hasattr(settings, "stop_loss") else {}
    return editor(bench, settings(**options), *rehearser), inventor


def in_sequence(editor: Editor, cases: Iterator[Case]) -> Iterator[dict[str, float]]:
    for case in cases:
        change, costs = attempt(editor, [case], editor.bench.generic)
        if not change.delta:
            raise SystemExit(f"error: {type(editor).__name__} wrote nothing, so it was not timed.")
        merge_delta(editor.bench.model, change.delta, even=False)
        editor.remember([case], change)
        yield costs


def editors(size: str, names: Sequence[str], scratch: Path) -> None:
    print(f"\nThe second edit of a sequence, on the {size} model:\n")
    print("| Editor | Seconds | Over the first row's | Parameters | Peak GiB | Over the weights |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    first = None
    for name in names:
        editor, inventor = build(name, size, scratch)
        weights = editor.bench.model.get_memory_footprint()
        if DEVICE == "cuda":
            torch.cuda.reset_peak_memory_stats()
        try:
            _, costs = in_sequence(editor, map(inventor.case, range(2)))
        except (torch.OutOfMemoryError, FloatingPointError) as error:
            print(f"| {name} | {type(error).__name__} | | | | |", flush=True)
            continue
        finally:
            del editor
            gc.collect()
        seconds, peak = costs["seconds"], DEVICE == "cuda" and torch.cuda.max_memory_allocated()
        first = first or seconds
        memory = f"{peak / 2**30:.1f} | {peak / weights:.2f}×" if peak else " | "
        row = f"{seconds:.2f} | {seconds / first:.2f}× | {costs['parameters']:,} | {memory}"
        print(f"| {name} | {row} |", flush=True)


def level(count: int, scratch: Path) -> None:
    editor, inventor = build("keyed", "tiny", scratch)
    stretch, costs, first = count // 10, [], None
    print(f"\n{count} `keyed` edits of the tiny model, whose replay store is full after 50:\n")
    print("| Edits | Median CPU seconds | Over the second row's | Tensors, KiB | Writes, KiB |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for done, cost in enumerate(in_sequence(editor, map(inventor.case, range(count))), 1):
        costs.append(cost)
        if done % stretch == 0:
            seconds = median(x["cpu_seconds"] for x in costs[-stretch:])
            first = first or (seconds if done > stretch else None)
            ratio = f"{seconds / first:.2f}×" if first else ""
            written = (
                fmean(x["parameters"] for x in costs) * done * editor.bench.model.dtype.itemsize
            )
            sizes = f"{live_bytes() / 1024:,.0f} | {written / 1024:,.0f}"
            print(
                f"| {done - stretch + 1}–{done} | {seconds:.3f} | {ratio} | {sizes} |", flush=True
            )


def live_bytes() -> int:
    """Of all tensors in the process, each storage once."""
    gc.collect()
    storages = (x.untyped_storage() for x in gc.get_objects() if issubclass(type(x), torch.Tensor))
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="editors or level; by default both")
    parser.add_argument("--size", choices=SHAPES, default="7b" if DEVICE == "cuda" else "small")
    parser.add_argument("--editors", nargs="+", choices=ENTRIES, default=list(ENTRIES))
    parser.add_argument("--edits", type=int, default=500)
    given = parser.parse_args()
    if set(given.parts) - {"editors", "level"} or given.edits < 10:
        parser.error("the parts are editors and level, and --edits is at least 10.")
    print(
        torch.cuda.get_device_name() if DEVICE == "cuda" else f"{torch.get_num_threads()} threads"
    )
    with tempfile.TemporaryDirectory() as scratch:
        if "editors" in (given.parts or ["editors"]):
            editors(given.size, given.editors, Path(scratch))
        if "level" in (given.parts or ["level"]):
            level(given.edits, Path(scratch))


if __name__ == "__main__":
    main()
