"""Fourier transforms. ONNX Runtime loses digits in float32, unless the length is a power of 2."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from modelconv.graphs.restated.complex_numbers import joined, parts


def _waves(size: int, like: Tensor, window: Tensor | None, width: int) -> tuple[Tensor, Tensor]:
    """The cosines and then the negative sines of each bin, windowed; and that window."""
    window = like.new_ones(width) if window is None else window
    window = F.pad(window, ((size - width) // 2, size - width - (size - width) // 2))
    turns = torch.arange(size // 2 + 1)[:, None] * torch.arange(size) % size
    angles = turns.double() * (2 * math.pi / size)
    return torch.cat([angles.cos(), -angles.sin()]).to(like.dtype) * window, window


def _stft(sound: Tensor, size: int, hop: Any, width: Any, window: Any, *options: Any) -> Any:
    *centring, is_normalized, is_one_sided, gives_complex, is_aligned = options
    if sound.is_complex() or is_one_sided is False or is_aligned:
        return NotImplemented
    rows = sound[:, None] if sound.dim() == 2 else sound[None, None]
    if centring and centring[0]:
        rows = F.pad(rows, (size // 2, size // 2), centring[1])
    waves = _waves(size, sound, window, width or size)[0]
    waves = waves / math.sqrt(size) if is_normalized else waves
    pairs = torch.stack(F.conv1d(rows, waves[:, None], stride=hop or size // 4).chunk(2, 1), -1)
    pairs = pairs if sound.dim() == 2 else pairs[0]
    return torch.view_as_complex(pairs) if gives_complex else pairs


def _transform(name: str, x: Tensor, length: Any, dim: int, norm: str | None) -> Tensor:
    """In float64, and from complex to complex."""
    dtype = x.dtype.to_real() if x.is_complex() or x.is_floating_point() else torch.float32
    signal = torch.stack(parts(x.movedim(dim, -1)), -2).double()
    size = signal.size(-1)
    if length is None:
        length = 2 * (size - 1) if name == "irfft" else size
    signal = F.pad(signal, (0, length - size))
    if name == "irfft":  # Every bin but the first and the middle one stands for two.
        doubled = 2 * torch.arange(length)
        signal = signal * ((doubled <= length).double() + ((doubled > 0) & (doubled < length)))
    run = torch.fft.ifft if name in ("ifft", "irfft") else torch.fft.fft
    real, imaginary = parts(run(joined(*signal.unbind(-2)), norm=norm))
    if name == "irfft":
        return real.to(dtype).movedim(-1, dim)  # type: ignore[no-any-return]
    kept = length // 2 + 1 if name == "rfft" else length
    return joined(*(x.narrow(-1, 0, kept).to(dtype).movedim(-1, dim) for x in (real, imaginary)))


def istft(spectrum: Tensor, size: int, hop: Any, width: Any, window: Any, *options: Any) -> Any:
    is_centred, is_normalized, is_one_sided, length, gives_complex = options
    if gives_complex or is_one_sided is False or spectrum.size(-2) != size // 2 + 1:
        return NotImplemented
    hop, pairs = hop or size // 4, torch.view_as_real(spectrum)
    waves, window = _waves(size, pairs, window, width or size)
    # Every bin but the first and the middle one stands for two.
    counts = 1 + (2 * torch.arange(size // 2 + 1) % size != 0).to(waves.dtype)
    waves = waves * counts.repeat(2)[:, None] / (math.sqrt(size) if is_normalized else size)
    frames = torch.cat(pairs.unbind(-1), -2)
    frames = frames if spectrum.dim() == 3 else frames[None]
    sound = F.conv_transpose1d(frames, waves[:, None], stride=hop)[:, 0]
    ones = torch.ones_like(frames[:1, :1])
    envelope = F.conv_transpose1d(ones, window.square()[None, None], stride=hop)[:, 0]
    start = size // 2 if is_centred else 0
    # torch refuses a smaller envelope, but at the ends that are cut off. There 0 spoils gradients.
    sound = (sound / envelope.clamp(min=1e-11))[:, start:]
    if length is not None:
        sound = F.pad(sound, (0, length - sound.size(1)))
    elif start:
        sound = sound[:, :-start]
    return sound if spectrum.dim() == 3 else sound[0]


FOR_ONNX: dict[str, Callable[..., Any]] = {
    "stft": _stft,
    **{f"fft_{name}.": partial(_transform, name) for name in ("fft", "ifft", "rfft", "irfft")},
}
