import pytest
import torch

from modelconv.api.dequantize import dequantized
from modelconv.runtime.tensors import TensorBuilder, from_torch


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32])
def test_every_value_is_rounded_as_torch_rounds_it(dtype):
    limits, generator = torch.iinfo(dtype), torch.Generator().manual_seed(0)
    integers = torch.randint(limits.min // 2, limits.max, (100, 99), generator=generator)
    view = torch._make_per_tensor_quantized_tensor(integers.to(dtype), 0.0123457, 77).t()[3:]
    (result,) = dequantized({"w": from_torch(view)}).values()
    assert torch.equal(TensorBuilder().tensor(result), view.dequantize())
