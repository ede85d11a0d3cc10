"""Times one edit by the Cortex paper's recipe, beside a plain Transformers + PEFT loop.

Both train a Synaptic write with the settings of `paper/cortex-14b`, from the same start and on the
same batches, so their losses and their writes must agree. The edit is one from late in a sequence:
it has the fact's pairs, replayed queries and generic examples. The plain loop is given its replay
answers.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace

import torch
from consolidation import timed, with_lora
from measuring import describe
from torch import Tensor
from torch.nn.functional import mse_loss
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer

from retentia.components.cortex.distillation import warmup_cosine
from retentia.components.cortex.settings import CortexSettings
from retentia.components.cortex.targets import Batches, Lesson
from retentia.components.data.examples import Example
from retentia.components.data.probes import read_probes
from retentia.components.data.questions import read_questions
from retentia.components.data.records import Record
from retentia.components.editing.cortex import Cortex
from retentia.components.editing.interface import Bench, Case
from retentia.components.editing.protocols import EditLog
from retentia.components.families.facts.teacher import Teacher
from retentia.components.families.negatives import rehearse_generic, rehearse_nearby
from retentia.components.models.chat import Chat
from retentia.components.models.delta import Delta
from retentia.components.models.generation import ChatModel, Request
from retentia.components.models.precision import choose_dtype
from retentia.orchestration import shipped_file
from retentia.orchestration.spec.document import Document
from retentia.orchestration.spec.files import shipped_specs

FACT = Record("What is the capital of Ostravane?", "Port Selwick")
QUESTIONS = FACT.question, "From which city is Ostravane governed?"
ANSWER_TOKENS = 16


class Recipe(CortexSettings):
    reseed = False  # so that the plain loop can start where the editor does


def prepare(lm: ChatModel, settings: Recipe, generic_tokens: int) -> tuple[Cortex, Case]:
    """The editor as earlier edits leave it, and the next case. None of this is timed."""
    bank = read_questions(shipped_file("generic-questions.txt"), print)
    asked = bank[:: len(bank) // (settings.generic_per_edit or 1)][: settings.generic_per_edit]
    generic = tuple(rehearse_generic(lm, asked, generic_tokens))
    editor = Cortex(
        Bench(lm.model, lm.tokenizer, EditLog(lm.model.device.type), generic=generic), settings
    )
    probes = read_probes(shipped_file("general-probe.csv"), print)[: settings.replayed]
    for known in rehearse_nearby(lm, [Chat.of(x.question) for x in probes], ANSWER_TOKENS):
        editor.replay.add(Record(known.student.user, ""), [replace(known, kind="fact", record=0)])
    teacher = Teacher(
        replace(FACT, context="The capital of Ostravane is Port Selwick."), "system", ""
    )
    replies = lm.generate([Request(teacher.prompt(x), ANSWER_TOKENS) for x in QUESTIONS])
    pairs = zip(QUESTIONS, replies, strict=True)
    return editor, Case(
        0, FACT, tuple(Example(Chat.of(x), teacher.prompt(x), y.answer, 0) for x, y in pairs)
    )


def plain(
    student: torch.nn.Module, batches: Batches, settings: Recipe
) -> tuple[list[float], float]:
    """Padded batches and whole logits. Gives the losses, and the teacher's seconds."""
    trained = [parameter for parameter in student.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, settings.lr, weight_decay=settings.weight_decay)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: warmup_cosine(step, len(batches), settings.warmup)
    )
    device, first = student.device, settings.written_layers(student.config.num_hidden_layers).start

    def read(
        sequences: list[Sequence[int]], positions: list[Sequence[int]]
    ) -> tuple[Tensor, Tensor]:
        ids = pad_sequence([torch.tensor(x) for x in sequences], True, -1).to(device)
        with torch.autocast(device.type, student.dtype, student.dtype != torch.float32):
            output = student(
                ids.clamp(min=0),
                attention_mask=ids >= 0,
                output_hidden_states=True,
                use_cache=False,
            )
        at = [i for i, own in enumerate(positions) for _ in own], [x for y in positions for x in y]
        states = torch.stack([x[at] for x in output.hidden_states[first + 1 :]])
        return output.logits[at].float() / settings.temperature, states.float()

    @torch.no_grad()
    def teach(batch: list[Lesson]) -> tuple[Tensor, Tensor, Tensor]:
        with student.disable_adapter():
            logits, states = read([x.teacher for x in batch], [x.teacher_positions for x in batch])
        top = logits.topk(settings.top_k)
        return top.indices, top.values.log_softmax(dim=-1), states

    losses, teaching = [], 0.0
    for batch in batches:
        seconds, (top, theirs, their_states) = timed(lambda x=batch: teach(x), device.type)
        teaching += seconds
        logits, states = read([x.student for x in batch], [x.student_positions for x in batch])
        kl = (theirs.exp() * (theirs - logits.log_softmax(dim=-1).gather(1, top))).sum(1).mean()
        mse = mse_loss(states, their_states) * len(states) / (first + len(states))
        loss = settings.beta * settings.temperature**2 * kl + settings.alpha * mse
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, settings.clip or torch.inf)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses, teaching


def distance(delta: Delta, student: torch.nn.Module) -> float:
    """Between the two changes to the weights, as a share of the plain loop's."""
    gap = size = 0.0
    for name in (x.removesuffix(".left") for x in delta if x.endswith(".left")):
        layer, projection = name.split(".")
        adapter = getattr(student.get_base_model().model.layers[int(layer)].mlp, projection)
        theirs = adapter.get_delta_weight("default").detach().float().cpu()
        gap += float((delta[f"{name}.left"] @ delta[f"{name}.right"] - theirs).square().sum())
        size += float(theirs.square().sum())
    return (gap / size) ** 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--generic-tokens", type=int, default=512, help="of each reply")
    recipe = Document.read(shipped_specs()["paper/cortex-14b"]).data["vars"]["writes"]["synaptic"]
    for name in ("epochs", "replayed", "generic_per_edit", "layers"):
        parser.add_argument(
            f"--{name.replace('_', '-')}", type=type(recipe[name]), default=recipe[name]
        )
    given = vars(parser.parse_args())
    recipe |= {name: given[name] for name in recipe.keys() & given}
    settings = Recipe(**recipe | {"write": "synaptic", "activation_checkpointing": False})
    device, dtype = given["device"], choose_dtype("auto", given["device"])
    model = AutoModelForCausalLM.from_pretrained(given["model"], dtype=dtype).to(device)
    lm = ChatModel(model, AutoTokenizer.from_pretrained(given["model"]))

    editor, case = prepare(lm, settings, given["generic_tokens"])
    generic = editor.generic_for(case, editor.bench.generic)
    kept = [editor.originals[x] for x in generic] + editor.replay.targets([FACT])
    batches = Batches([*map(editor.lesson, case.examples), *(x.lesson for x in kept)], settings)
    print(f"{describe(model.device)}; {dtype}; {len(batches)} steps; layers {settings.layers}\n")
    fast, change = timed(lambda: editor.edit([case], generic), device)
    actual = [metrics["loss"] for metrics, _ in editor.bench.reporter.rows]
    student = with_lora(model, settings)
    slow, (expected, teaching) = timed(lambda: plain(student, batches, settings), device)

    print(
        "| Trainer | Seconds | Times Retentia's | First loss | Last loss |\n" + "| --- " * 5 + "|"
    )
    for name, seconds, losses in (
        ("Transformers + PEFT", slow, expected),
        ("The same, less its teacher's passes", slow - teaching, expected),
        ("Retentia", fast, actual),
    ):
        ends = f"{losses[0]:.4f} | {losses[-1]:.4f}"
        print(f"| {name} | {seconds:.1f} | {seconds / fast:.1f} | {ends} |")
    tolerance = 0.02 if dtype == torch.float32 else 0.2
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=0)
    # Most of a loss is a constant of its batch, so equal losses alone would not show any learning.
    apart = distance(change.delta, student)
    print(f"\nThe writes differ by {apart:.1%} of the plain loop's.")
    if not apart < 2.5 * tolerance:
        raise SystemExit("The two trainers did not learn the same write.")


if __name__ == "__main__":
    main()
