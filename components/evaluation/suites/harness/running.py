"""Runs loaded tasks on a model, and keeps plain values of what the harness returns."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from numbers import Real
from statistics import fmean
from typing import Any

from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from retentia.components.evaluation.suites.harness.loading import Loaded, surroundings
from retentia.components.evaluation.suites.harness.results import HarnessItem, HarnessRun
from retentia.components.evaluation.suites.harness.settings import HarnessSettings
from retentia.components.models.attachments import find_attachment

Sample = Mapping[str, Any]  # what the harness logs for one item under one filter


def run_tasks(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    loaded: Loaded,
    settings: HarnessSettings,
) -> HarnessRun:
    """The harness's caches, which are pickles, are neither read nor written."""
    if settings.chat and not tokenizer.chat_template:
        raise ValueError("`chat` is true, but this model has no chat template. Set it to false.")
    for task in loaded.tasks.values():
        own = task.get_config("num_fewshot")  # as in the harness, a task's own 0 is final
        shots = own if settings.shots is None or own == 0 else settings.shots
        task.set_config("num_fewshot", shots or 0)
        task.set_fewshot_seed(settings.seed)
    # An attachment's router would take the harness's padding for a part of the prompt.
    batch_size = 1 if find_attachment(model) else settings.batch_size
    with surroundings(settings):
        results = evaluate(
            lm=HFLM(model, backend="causal", tokenizer=tokenizer, batch_size=batch_size),
            task_dict={"tasks": loaded.tasks, "groups": loaded.groups},
            limit=settings.count,
            cache_requests=False,
            bootstrap_iters=0,
            log_samples=True,
            apply_chat_template=settings.chat,
            fewshot_as_multiturn=settings.chat,
            confirm_run_unsafe_code=bool(settings.run_code),
        )
    metrics = {
        name: {
            key.removesuffix(",none").replace(",", "/"): float(value)
            for key, value in own.items()
            if "," in key and "_stderr," not in key and isinstance(value, Real)
        }
        for name, own in results["results"].items()
    }
    items = []
    for name, samples in results["samples"].items():
        by_item = defaultdict(list)
        for sample in samples:
            by_item[sample["doc_id"]].append(sample)
        task = loaded.tasks[name]
        items += [_item(name, loaded.asked_as[name], task, own) for own in by_item.values()]
    fractions = {
        name: _fractions([x for x in items if x.task == name], metrics[name], task)
        for name, task in loaded.tasks.items()
    }
    used = {name: task.get_config("num_fewshot") for name, task in loaded.tasks.items()}
    return HarnessRun(metrics, items, fractions, used)


def _item(name: str, facet: str, task: Any, samples: Sequence[Sample]) -> HarnessItem:
    first = samples[0]
    document, prompt, answers = first["doc"], str(first["arguments"][0][0]), first["resps"]
    # The item's own words, without the task's template, for the leak check.
    fields = [x.strip() for x in document.values() if isinstance(x, str) and x.strip() in prompt]
    chance, reply = 0.0, str(answers[0][0])
    if task.OUTPUT_TYPE == "multiple_choice":
        choices = task.doc_to_choice(document)
        values = [own[0][0] for own in answers[: len(choices)]]
        chance, reply = 1 / len(choices), str(values.index(max(values)))
    scores = {
        f"{metric}/{sample['filter']}".removesuffix("/none"): float(sample[metric])
        for sample in samples
        for metric in sample["metrics"]
        if isinstance(sample[metric], Real) and math.isfinite(sample[metric])
    }
    named = document.get("question")
    question = named if isinstance(named, str) else max(fields, key=len, default="")
    question = question if question and task.OUTPUT_TYPE != "loglikelihood" else prompt
    expected = str(first["target"])
    return HarnessItem(facet, name, first["doc_hash"], question, expected, chance, reply, scores)


def _fractions(items: Sequence[HarnessItem], metrics: Mapping[str, float], task: Any) -> list[str]:
    """The metrics that are means of scores from 0 to 1, where higher is better."""
    return [
        name
        for name, value in metrics.items()
        if task.higher_is_better().get(name.partition("/")[0]) is not False
        and all(0 <= item.scores.get(name, -1) <= 1 for item in items)
        and math.isclose(value, fmean(item.scores[name] for item in items), abs_tol=1e-9)
    ]
