"""Fourier transforms, whose complex numbers were a last dim of size 2."""

from __future__ import annotations

from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.walk import children
from modelconv.script.passes.site import Site
from modelconv.script.rules.rule import rule


@rule("Fourier transform restated with torch.fft", "fft ifft rfft irfft", "1.0-1.4")
def fourier(call: Call, site: Site) -> Expr | None:
    return site.helper(f"old_{call.short_name}", *children(call))


@rule("stft kept as pairs of real numbers", "stft", "1.0-1.4")
def real_stft(call: Call, site: Site) -> Expr | None:
    return site.helper("old_stft", *children(call))
