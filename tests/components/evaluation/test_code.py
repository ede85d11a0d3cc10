from itertools import combinations
from statistics import fmean

import pytest

from retentia.components.evaluation.rates import pass_at_k
from retentia.components.families.api.programs import extract_code


def test_pass_at_k_is_the_share_of_all_draws_that_hold_a_correct_sample():
    for n in range(1, 8):
        for correct in range(n + 1):
            for k in range(1, n + 1):
                share = fmean(min(draw) < correct for draw in combinations(range(n), k))
                assert pass_at_k(n, correct, k) == pytest.approx(share)


@pytest.mark.parametrize("counts", [(2, 1, 3), (2, 3, 1), (2, 1, 0)])
def test_pass_at_k_refuses_impossible_counts(counts):
    with pytest.raises(ValueError, match="cannot be estimated"):
        pass_at_k(*counts)


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("x = 1\n", "x = 1"),
        ("Sure:\n```python\nx = 1\n```\nOr:\n```python\nx = 2\n```", "x = 1"),
        ("Like so: ```Python\nx = 1```", "x = 1"),
        ("```bash\npip install a\n```\nThen\n```\nx = 1\n```", "x = 1"),
        ("```python\n    return 1\n", "    return 1"),
        ("1. Run\n   ```py\n   if x:\n       y()\n   ```", "if x:\n    y()"),
    ],
)
def test_the_first_block_of_python_is_the_code(reply, code):
    assert extract_code(reply) == code
