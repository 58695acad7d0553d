"""Fourier transforms over the last `ndim` dims, with complex numbers as a last dim of size 2."""

import torch
from torch import Tensor


def as_complex(pairs: Tensor) -> Tensor:
    return torch.view_as_complex(pairs.clone(memory_format=torch.contiguous_format))


def last_dims(ndim: int) -> list[int]:
    return [-3, -2, -1][3 - ndim :]


def fft_norm(normalized: bool) -> str:
    return "ortho" if normalized else "backward"


def old_fft(x: Tensor, ndim: int, normalized: bool) -> Tensor:
    spectrum = torch.fft.fftn(as_complex(x), None, last_dims(ndim), fft_norm(normalized))
    return torch.view_as_real(spectrum)


def old_ifft(x: Tensor, ndim: int, normalized: bool) -> Tensor:
    signal = torch.fft.ifftn(as_complex(x), None, last_dims(ndim), fft_norm(normalized))
    return torch.view_as_real(signal)


def old_rfft(x: Tensor, ndim: int, normalized: bool, onesided: bool) -> Tensor:
    if onesided:
        return torch.view_as_real(torch.fft.rfftn(x, None, last_dims(ndim), fft_norm(normalized)))
    spectrum = torch.fft.fftn(x, None, last_dims(ndim), fft_norm(normalized))
    return torch.view_as_real(spectrum.resolve_conj())


def old_irfft(x: Tensor, ndim: int, normalized: bool, onesided: bool, sizes: list[int]) -> Tensor:
    """Without `sizes`, n one-sided frequencies gave 2n - 1 samples."""
    if len(sizes) == 0:
        sizes = list(x.size()[-1 - ndim : -1])
        if onesided:
            sizes[-1] = 2 * sizes[-1] - 1
    return torch.fft.irfftn(as_complex(x), sizes, last_dims(ndim), fft_norm(normalized))


def old_stft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Tensor | None,
    normalized: bool,
    onesided: bool,
) -> Tensor:
    """The signal was not padded here, and the result was real pairs."""
    spectrum = torch.ops.aten.stft(
        x, n_fft, hop_length, win_length, window, normalized, onesided, return_complex=True
    )
    return torch.view_as_real(spectrum)


def gave_complex(signal: Tensor, window: Tensor | None, wanted: bool | None) -> bool:
    """Unless it was told otherwise, `stft` gave complex numbers only for complex operands."""
    if wanted is not None:
        return wanted
    if window is not None:
        return signal.is_complex() or window.is_complex()
    return signal.is_complex()


def pairs_unless(spectrum: Tensor, is_complex: bool) -> Tensor:
    return spectrum if is_complex else torch.view_as_real(spectrum)


def complex_spectrum(x: Tensor) -> Tensor:
    if x.is_complex():
        return x
    return as_complex(x)


def reached_length(
    spectrum: Tensor, n_fft: int, hop_length: int | None, center: bool, length: int | None
) -> int | None:
    """The signal ended with its last frame, and was not padded to `length`."""
    if length is None:
        return None
    hop = n_fft // 4
    if hop_length is not None:
        hop = hop_length
    reached = n_fft + hop * (spectrum.size(-1) - 1)
    if center:
        reached = reached - n_fft // 2
    return min(length, reached)
