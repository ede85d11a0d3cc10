import random
from collections import Counter

import numpy
import pytest
import torch
from lightning.pytorch import LightningModule
from torch.utils.data import DataLoader, IterableDataset

from retentia.components.training.checkpoint_file import SafetensorsCheckpoints
from retentia.components.training.distributed import share_batch
from retentia.components.training.trainer import stage_trainer
from tests.components.training.checkpoints import Crash, attempt

ROWS = torch.randn(10, 3, generator=torch.Generator().manual_seed(0))


class Noisy(LightningModule):
    """It has dropout, momentum, and schedules by step and by validation."""

    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Dropout(0.3), torch.nn.Linear(3, 1))
        self.batches = 0

    def training_step(self, batch, index):
        self.batches += 1
        loss = (self.net(batch) - random.random() - numpy.random.rand()).square().mean()
        self.log("loss", loss)
        return loss

    def validation_step(self, batch, index):
        self.log("val", self.net(batch).square().mean())

    def configure_optimizers(self):
        optimizer, kinds = torch.optim.Adam(self.parameters(), 0.1), torch.optim.lr_scheduler
        plateau = kinds.ReduceLROnPlateau(optimizer, patience=0, factor=0.5, threshold=0.99)
        return [optimizer], [
            {"scheduler": kinds.MultiStepLR(optimizer, [2, 5], 0.7), "interval": "step"},
            {"scheduler": plateau, "monitor": "val"},
        ]


class Stream(IterableDataset):
    def __iter__(self):
        return iter(ROWS[torch.randperm(len(ROWS))])


LOADERS = {
    "shuffled": lambda: DataLoader(ROWS, 3, shuffle=True),
    "own generator": lambda: DataLoader(ROWS, 3, True, generator=torch.Generator().manual_seed(1)),
    "no length": lambda: DataLoader(Stream(), 3),
}


def train(ctx, loader="shuffled", seed=0, kind=Noisy, **options):
    for generator in (torch.manual_seed, random.seed, numpy.random.seed):
        generator(seed)
    module = kind()
    with stage_trainer(ctx, **({"max_epochs": 3, "checkpoint_seconds": 0} | options)) as trainer:
        trainer.fit(module, LOADERS[loader](), DataLoader(ROWS, 10))
    return module


def same_weights(first, second):
    return all(map(torch.equal, first.parameters(), second.parameters()))


@pytest.mark.parametrize(
    ("loader", "options"),
    [
        ("shuffled", {}),
        ("own generator", {"accumulate_grad_batches": 3}),
        ("no length", {}),
        ("shuffled", {"max_steps": 11, "val_check_interval": 2}),
    ],
)
def test_a_fit_that_crashes_anywhere_ends_as_if_it_had_not(tmp_path, loader, options):
    ctx, whole = attempt(tmp_path / "whole")
    expected = train(ctx, loader, **options, checkpoint_seconds=1e9)
    for crash in range(2, len(whole.taken)):
        with pytest.raises(Crash):
            train(attempt(tmp_path / str(crash), crash)[0], loader, **options)
        ctx, points = attempt(tmp_path / str(crash))
        resumed = train(ctx, loader, seed=99, **options, checkpoint_seconds=1e9)
        assert points.taken == whole.taken
        assert same_weights(resumed, expected)
        assert resumed.batches < expected.batches


def test_a_short_fit_saves_nothing_and_a_long_one_keeps_one_file_of_tensors(tmp_path):
    train(attempt(tmp_path)[0], checkpoint_seconds=None)
    assert not list(tmp_path.glob("attempts/*/output/*"))
    train(attempt(tmp_path)[0])
    files = [path.name for path in tmp_path.glob("attempts/*/output/**/*") if path.is_file()]
    assert sorted(files) == ["fit.safetensors", "logged.json"]


@pytest.mark.parametrize("remembered", [False, True])
def test_each_fit_of_a_stage_resumes_its_own_state_even_where_some_are_skipped(
    tmp_path, remembered
):
    def stage(ctx):
        for seed in range(3):
            part = ctx.memo(seed)
            if not part.done:
                module = train(ctx, seed=seed, max_epochs=1)
                if remembered:
                    with part.write():
                        pass
                else:
                    ctx.log({"finished": seed})
        return module

    ctx, whole = attempt(tmp_path / "whole")
    expected = stage(ctx)
    with pytest.raises(Crash):
        stage(attempt(tmp_path / "broken", 8)[0])
    ctx, points = attempt(tmp_path / "broken")
    assert same_weights(stage(ctx), expected)
    assert points.taken == whole.taken[5 if remembered else 0 :]


def test_state_that_only_pickle_could_store_costs_the_checkpoint_and_not_the_fit(tmp_path):
    class Odd(Noisy):
        def on_save_checkpoint(self, checkpoint):
            checkpoint["odd"] = object()

    with pytest.warns(UserWarning, match="cannot be resumed: .* type object"):
        assert train(attempt(tmp_path)[0], kind=Odd).batches == 12
    assert not list(tmp_path.glob("attempts/*/output/*"))


def test_a_checkpoint_file_keeps_types_and_tied_weights(tmp_path):
    tied = torch.arange(6.0).view(2, 3).bfloat16()
    plain = {0: (1, None), "milestones": Counter([2, 2]), "best": float("inf"), "list": ["dict"]}
    files = SafetensorsCheckpoints()
    files.save_checkpoint({"plain": plain, "weights": [tied, tied, tied.T]}, tmp_path / "file")
    loaded = files.load_checkpoint(tmp_path / "file")
    assert repr(loaded["plain"]) == repr(plain)
    assert all(map(torch.equal, loaded["weights"], [tied, tied, tied.T]))


@pytest.mark.parametrize("workers", [2, 3, 7])
def test_the_workers_weighted_means_add_up_to_the_batchs_mean(workers):
    batch = {"pair": [ROWS[:5], ROWS[:5, 0]], "names": list("abcde"), "epoch": 3}
    shares = [share_batch(batch, rank, workers) for rank in range(workers)]
    total = sum(part["pair"][0].mean() * weight for part, weight in shares)
    assert total == pytest.approx(ROWS[:5].mean())
    assert sorted(x for part, weight in shares if weight for x in part["names"]) == list("abcde")


def test_a_batch_whose_parts_differ_in_length_is_not_shared_by_guessing():
    with pytest.raises(ValueError, match="share_batch"):
        share_batch((ROWS, ROWS[:3]), 0, 2)
