import numpy
import pytest
import torch
from PIL import Image

from retentia.components.data.messages import DataError
from retentia.components.tasks import vision
from retentia.components.tasks.vision import read_digits, read_folder


@pytest.fixture
def folder(tmp_path):
    for name in ("blue", "red"):
        (tmp_path / name).mkdir()
        for index, suffix in enumerate(["png", "BMP", "tiff"]):
            Image.new("RGB", (5 + index, 9), name).save(tmp_path / name / f"{index}.{suffix}")
    return tmp_path


def test_the_splits_share_no_image_and_each_has_every_class():
    digits = read_digits(8)
    assert sorted(torch.cat(list(digits.splits.values())).tolist()) == list(range(1797))
    assert all(len(digits.labels[x].unique()) == 10 for x in digits.splits.values())
    torch.manual_seed(5)
    assert torch.equal(read_digits(16).splits["test"], digits.splits["test"])


@pytest.mark.parametrize("kept", [0, 2**30])
def test_a_folder_gives_squares_in_colour_and_passes_over_other_files(folder, kept, monkeypatch):
    monkeypatch.setattr(vision, "_KEPT_BYTES", kept)
    (folder / ".cache").mkdir()
    for name in ("notes.txt", "._0.png"):
        (folder / "red" / name).write_text("no image")
    Image.fromarray(numpy.full((3, 3), 2**15, numpy.uint16)).save(folder / "red" / "grey.png")
    read = read_folder(folder, 4)
    assert (read.classes, read.labels.tolist()) == (["blue", "red"], [0, 0, 0, 1, 1, 1, 1])
    colours = torch.tensor([[-1, -1, 1.0], [1, -1, -1], [0, 0, 0]])[..., None, None]
    found = read.pixels(torch.tensor([1, 5, 6]))
    torch.testing.assert_close(found, colours.expand(3, 3, 4, 4), rtol=0, atol=0.01)


def test_what_cannot_be_used_is_named(folder):
    def refused(path, message):
        with pytest.raises(DataError, match=message):
            read_folder(path, 4)

    refused(folder / "red", "no subfolder")
    refused(folder / "red" / "0.png", "this is no folder")
    (folder / "red" / "cut.png").write_bytes((folder / "red" / "0.png").read_bytes()[:45])
    refused(folder, r"cut\.png: this image cannot be read")
    (folder / "green").mkdir()
    refused(folder, "green: a class needs 3 images.* has 0")
    (folder / "red" / "only").mkdir()
    refused(folder / "red", "only the class 'only'")
