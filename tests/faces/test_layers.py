import pytest
import torch
from torch.nn.functional import max_pool2d

from ccnf_torch.faces.layers import PooledReLU, ReLU


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_optimised_layers_equal_torch_bitwise(dtype, layout):
    torch.manual_seed(0)
    x = torch.randn(3, 5, 12, 10) * torch.logspace(-30, 30, 10)
    x = x.to(dtype, memory_format=layout)
    assert PooledReLU()(x).equal(max_pool2d(x, 2).relu())
    assert ReLU()(x.clone()).equal(x.relu())
