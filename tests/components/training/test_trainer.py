import logging
import signal
import warnings

import pytest
import torch
from lightning.pytorch import LightningModule
from torch.utils.data import DataLoader

from retentia.components.training.trainer import stage_trainer
from tests.components.training.recorder import Recorder


class Bowl(LightningModule):
    """Plain descent on w² at rate 1/4, which halves w at every step."""

    def __init__(self, trouble=None):
        super().__init__()
        self.w = torch.nn.Parameter(torch.tensor(8.0))
        self.trouble = trouble

    def training_step(self, batch, index):
        self.log("w", self.w)
        if index == 2 and self.trouble is KeyboardInterrupt:
            raise KeyboardInterrupt
        return self.w**2 * (self.trouble if index == 2 and self.trouble else 1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.25)


def fit(module, **options):
    recorder = Recorder()
    with stage_trainer(recorder, max_epochs=1, **options) as trainer:
        trainer.fit(module, DataLoader(range(4)))
    return recorder


def process_state():
    return (
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        torch.are_deterministic_algorithms_enabled(),
        logging.getLogger("lightning.pytorch").level,
        list(warnings.filters),
    )


def test_what_a_module_logs_reaches_the_stage_with_its_step():
    recorder = fit(Bowl())
    assert recorder.curves == {"w": [(0, 8), (1, 4), (2, 2), (3, 1)]}
    assert recorder.bars == [(done, 4, "steps") for done in range(5)]


def test_training_prints_nothing_and_leaves_no_files(tmp_path, monkeypatch, capfd, caplog, recwarn):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("lightning.pytorch"), "propagate", True)
    fit(Bowl(), enable_checkpointing=True)
    assert capfd.readouterr() == ("", "")
    assert caplog.messages == []
    assert [str(warning.message) for warning in recwarn] == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("factor", "word"), [(torch.nan, "NaN"), (torch.inf, "infinite")])
def test_a_loss_that_is_not_finite_stops_training_before_the_update(factor, word):
    module = Bowl(factor)
    with pytest.raises(FloatingPointError, match=f"loss is {word} at step 2"):
        fit(module)
    assert module.w == 2


def test_an_interrupt_stays_an_interrupt_and_the_process_is_left_as_it_was(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # Lightning sets it
    fit(Bowl())  # whatever Lightning imports on first use may add warning filters
    before = process_state()
    with pytest.raises(KeyboardInterrupt):
        fit(Bowl(KeyboardInterrupt), deterministic=True)
    assert process_state() == before


def test_a_surrounding_slurm_job_is_not_taken_for_the_trainers_own(monkeypatch):
    for name, value in {"NTASKS": "4", "PROCID": "3", "LOCALID": "3", "JOB_NAME": "ray"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert fit(Bowl()).values("w") == [8, 4, 2, 1]
