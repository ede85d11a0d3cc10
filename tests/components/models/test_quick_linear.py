import copy

import pytest
import torch
from torch import nn

from retentia.components.models.quick_linear import QuickLinear, quicken

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(), (0,), (1,), (3, 7), (2, 3, 5)])
def test_a_quick_layer_gives_the_plain_one_s_results_on_any_layout(monkeypatch, bias, shape):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Linear(300, 256, bias), nn.Linear(256, 4))
    plain[0].weight.data = plain[0].weight.data.T.contiguous().T
    quicken(quick := copy.deepcopy(plain))
    assert [type(x) for x in quick] == [QuickLinear, nn.Linear]
    for x in (torch.randn(*shape, 300), torch.randn(*shape, 600)[..., ::2]):
        with torch.no_grad():
            torch.testing.assert_close(quick(x), plain(x))
        found, expected = (torch.autograd.grad(f(x).sum(), f[0].weight) for f in (quick, plain))
        torch.testing.assert_close(found, expected)
