import pytest
import torch

from modelconv.runtime.tensors import TensorBuilder, from_torch
from modelconv.tensors.floats import Dequantizer


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32])
def test_every_value_is_rounded_as_torch_rounds_it(dtype):
    limits, generator = torch.iinfo(dtype), torch.Generator().manual_seed(0)
    integers = torch.randint(limits.min // 2, limits.max, (100, 99), generator=generator)
    view = torch._make_per_tensor_quantized_tensor(integers.to(dtype), 0.0123457, 77).t()[3:]
    result = Dequantizer()(from_torch(view))
    assert torch.equal(TensorBuilder().tensor(result), view.dequantize())


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_so_is_every_value_of_a_tensor_with_a_scale_for_each_channel(axis):
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(5, 5, 5, generator=generator)
    scales = torch.rand(5, generator=generator, dtype=torch.float64) / 10
    tensor = torch.quantize_per_channel(values, scales, torch.arange(5), axis, torch.qint8)
    result = Dequantizer()(from_torch(tensor))
    assert torch.equal(TensorBuilder().tensor(result), tensor.dequantize())
