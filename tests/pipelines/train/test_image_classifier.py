import pytest
import torch
from transformers import ViTForImageClassification

from retentia.components.tasks.vision import read_digits
from retentia.components.tasks.vision_settings import ViTSettings
from retentia.pipelines.optimizer import OptimizerChoice
from retentia.pipelines.train.image_classifier import image_classifier
from tests.components.training.recorder import Recorder

TINY = ViTSettings(layers=1)


def test_it_learns_digits_and_reports_the_saved_models_test_score(tmp_path):
    ctx = Recorder(tmp_path / "out")
    image_classifier(ctx, vit=TINY, steps=30, optimizer=OptimizerChoice(name="m3"))
    assert ctx.values("val_accuracy")[-1] > 0.3
    steps, own = ctx.values("step_ms"), ctx.values("optimizer_ms")
    assert len(steps) == len(ctx.values("loss")) == 30
    assert all(0 < part < whole for part, whole in zip(own, steps, strict=True))
    assert ctx.values("median_optimizer_cpu_ms") < ctx.values("median_step_cpu_ms")

    digits, model = read_digits(8), ViTForImageClassification.from_pretrained(ctx.output)
    test = digits.splits["test"]
    with torch.no_grad():
        loss = model(digits.pixels(test), labels=digits.labels[test]).loss
    assert ctx.values("test_loss") == pytest.approx([float(loss)], rel=1e-5)


def test_accumulation_does_not_change_what_dgd_learns(tmp_path):
    whole, split = Recorder(tmp_path / "whole"), Recorder(tmp_path / "split")
    options = {"vit": TINY, "steps": 3, "optimizer": OptimizerChoice(name="dgd")}
    image_classifier(whole, **options)
    image_classifier(split, **options, accumulate=2)
    assert split.values("loss") == pytest.approx(whole.values("loss"), rel=1e-5)


def test_patches_must_tile_the_image():
    with pytest.raises(ValueError, match="`image_size` must be a multiple of `patch_size`"):
        ViTSettings(patch_size=3)
