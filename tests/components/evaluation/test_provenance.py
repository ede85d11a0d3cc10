import shutil

import pytest

from retentia.components.evaluation.provenance import check_edited
from retentia.components.models.folder import save_edited
from tests.tiny import write_tiny_model


def test_before_must_be_a_model_that_after_was_edited_from(tmp_path):
    base, copy, once, twice = (tmp_path / name for name in ("base", "copy", "once", "twice"))
    write_tiny_model(base)
    save_edited(once, base, [(None, {})])
    save_edited(twice, once, [(None, {})])
    shutil.copytree(base, copy)
    for before in (base, copy, once):
        check_edited(before, twice, 1)

    weights = copy / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"else")
    with pytest.raises(ValueError, match="not edited from `before`"):
        check_edited(copy, twice, 1)
