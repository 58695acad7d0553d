"""Compares tensors by their bits, so that NaN equals NaN and -0.0 differs from 0.0."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import torch

from modelconv.model import SCALE, DType, Storage, Tensor
from modelconv.runtime.tensors import TensorBuilder
from modelconv.runtime.values import spell
from modelconv.text import counted, printable, some_of

_INTEGER_OF_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_PLAIN_INTEGERS = (DType.int8, DType.uint8)
# A checkpoint of the old C++ frontend lacks this buffer, and its conversion adds it.
FOLDED = "cannot be compared, because the graph holds them in another form or not at all"
_ADDED_COUNTER = "num_batches_tracked"


@dataclass
class Found:
    """What a converted file holds."""

    state: Mapping[str, object]
    holds_code: bool = False
    # An optimized graph may have renamed, folded or dropped any tensor.
    is_optimized: bool = False
    # The weights and biases that a batch norm may have been folded into, with the axes that tell
    # the output channel.
    foldable: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # Tensors outside the state_dict that differ, such as a trace's constants.
    other_differences: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass
class Comparison:
    tensors: int = 0
    differences: list[str] = field(default_factory=list)
    # The keys that one side lacks, in words.
    unmatched: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def compare_states(expected: Mapping[str, Tensor], found: Found) -> Comparison:
    if found.is_optimized:
        return _compare_unnamed(expected, found)
    result = Comparison()
    for key, want in _built(expected):
        if key not in found.state:
            result.unmatched.append(f"tensor '{printable(key)}' is missing")
            continue
        result.tensors += 1
        if difference := _difference(found.state[key], want):
            result.differences.append(f"tensor '{printable(key)}' {difference}")
    for key in map(str, found.state):
        was_added = found.holds_code and key.rpartition(".")[2] == _ADDED_COUNTER
        if key not in expected and not was_added:
            result.unmatched.append(f"'{printable(key)}' is not in the source")
    result.differences = result.differences or list(found.other_differences)
    if _was_dequantized(expected, found):
        result.warnings.append(
            "it has floats where the source has quantized weights. If it was converted with "
            "--dequantize, give that option here too"
        )
    return result


def _was_dequantized(expected: Mapping[str, Tensor], found: Found) -> bool:
    return any(
        getattr(found.state.get(key), "dtype", None) is torch.float32
        for key, want in expected.items()
        if want.quantization or (want.dtype in _PLAIN_INTEGERS and key + SCALE in expected)
    )


def _compare_unnamed(expected: Mapping[str, Tensor], found: Found) -> Comparison:
    by_shape = defaultdict(list)
    for candidate in found.state.values():
        if isinstance(candidate, torch.Tensor):
            by_shape[candidate.shape].append(candidate)
    result, absent, changed = Comparison(), [], []
    for key, want in _built(expected):
        own = found.state.get(key)
        if isinstance(own, torch.Tensor) and own.shape == want.shape and _difference(own, want):
            is_rescaled = key in found.foldable and _is_rescaled(own, want, found.foldable[key])
            changed.append((key, _difference(own, want), is_rescaled))
        elif all(_difference(candidate, want) for candidate in by_shape[want.shape]):
            absent.append(key)
        else:
            result.tensors += 1
    # Folding uses up the norm's tensors, and keeps the names of the layer's.
    has_folded = any(len(expected[key].shape) == 1 for key in absent)
    for key, difference, is_rescaled in changed:
        if has_folded and is_rescaled:
            absent.append(key)
        else:
            result.differences.append(f"tensor '{printable(key)}' {difference}")
    if absent:
        result.warnings.append(f"{counted(len(absent), 'tensor')} {FOLDED}: {some_of(absent)}")
    return result


def _is_rescaled(got: torch.Tensor, want: torch.Tensor, channel_axes: tuple[int, ...]) -> bool:
    """Whether it can be a bias, or the weight with one factor for each output channel."""
    if want.dim() < 2 or not want.is_floating_point() or got.dtype != want.dtype:
        return want.dim() < 2
    others = [axis for axis in range(want.dim()) if axis not in channel_axes]
    old, new = want.detach().double(), got.double()
    factors = (new * old).sum(others, keepdim=True) / old.square().sum(others, keepdim=True)
    limits = torch.finfo(want.dtype)
    return torch.allclose(new, old * factors.nan_to_num(), 8 * limits.eps, limits.tiny)


def _built(state: Mapping[str, Tensor]) -> Iterator[tuple[str, torch.Tensor]]:
    """The source's tensors, with one storage in memory at a time."""
    keys: dict[Storage, list[str]] = defaultdict(list)
    for key, tensor in state.items():
        keys[tensor.storage].append(key)
    for group in keys.values():
        builder = TensorBuilder()
        yield from ((key, builder.tensor(state[key], key)) for key in group)


def _difference(got: object, want: torch.Tensor) -> str:
    if not isinstance(got, torch.Tensor) or got.layout != want.layout or got.is_meta:
        return f"is no {'dense' if want.layout == torch.strided else 'sparse'} tensor with values"
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"is {spell(got)}, not {spell(want)}"
    if want.is_quantized and _quantization(got) != _quantization(want):
        return f"has {_quantization(got)}, not {_quantization(want)}"
    got, want = got.detach().cpu(), want.detach()
    if want.layout != torch.strided:
        got, want = got.to_sparse().coalesce(), want.to_sparse().coalesce()
        return _difference(got.indices(), want.indices()) or _difference(
            got.values(), want.values()
        )
    for axis in range(want.dim()):
        # What both sides merely repeat is compared once.
        if got.stride(axis) == want.stride(axis) == 0 and want.size(axis):
            got, want = got.narrow(axis, 0, 1), want.narrow(axis, 0, 1)
    return "" if torch.equal(_bits(got), _bits(want)) else "has other values"


def _quantization(tensor: torch.Tensor) -> str:
    if tensor.qscheme() != torch.per_tensor_affine:
        parts = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
        digest = zlib.crc32(repr([part.tolist() for part in parts]).encode())
        return f"scales with the checksum {digest:08x} along axis {tensor.q_per_channel_axis()}"
    return f"scale {tensor.q_scale()!r} and zero point {tensor.q_zero_point()}"


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_quantized:
        return tensor.int_repr()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor.resolve_neg().view(_INTEGER_OF_SIZE[tensor.element_size()])
