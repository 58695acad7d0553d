"""The strides that results had."""

from torch import Tensor


def contiguous_if_copied(result: Tensor, source: Tensor) -> Tensor:
    """A cast gave a contiguous copy, or else the tensor itself."""
    if result.dtype == source.dtype and result.device == source.device:
        return result
    return result.contiguous()
