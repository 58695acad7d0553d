"""Fourier transforms, whose complex numbers were a last dim of size 2."""

from __future__ import annotations

from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.walk import children
from modelconv.script.operators import build
from modelconv.script.passes.site import Site
from modelconv.script.rules.rule import rule


@rule("Fourier transform restated with torch.fft", "fft ifft rfft irfft", "1.0-1.7", restates=True)
def fourier(call: Call, site: Site) -> Expr | None:
    return site.helper(f"old_{call.short_name}", *children(call))


@rule("stft kept as pairs of real numbers", "stft", "1.0-", restates=True)
def real_stft(call: Call, site: Site) -> Expr | None:
    wanted = call.get("return_complex")
    if wanted is None:
        return site.helper("old_stft", *children(call))
    if build.literal(wanted) is True:
        return None
    spectrum = build.as_today(call.giving(return_complex=build.expression(True)))
    if build.literal(wanted) is False:
        return build.today("view_as_real", spectrum)
    is_complex = site.helper("gave_complex", call["self"], call["window"], wanted)
    return site.helper("pairs_unless", spectrum, is_complex)


@rule("istft still takes pairs of real numbers", "istft", "1.6-1.13", restates=True)
def real_istft(call: Call, site: Site) -> Expr | None:
    return call.giving(self=site.bind(site.helper("complex_spectrum", call["self"])))


@rule("istft kept no longer than its frames reach", "istft", "1.6-1.9")
def istft_length(call: Call, site: Site) -> Expr | None:
    if build.is_none(call["length"]):
        return None
    operands = (call[name] for name in ("self", "n_fft", "hop_length", "center", "length"))
    return call.giving(length=site.helper("reached_length", *operands))
