"""Convert the TorchScript of PyTorch 1.0 to 2.15, and PySyft 0.2's files, for today's PyTorch."""

import importlib
from typing import TYPE_CHECKING

from modelconv.errors import ModelConvError

if TYPE_CHECKING:
    from modelconv import jit
    from modelconv.api.convert import ConversionReport, convert
    from modelconv.api.inspect import Summary, inspect
    from modelconv.api.load import load
    from modelconv.api.load_state_dict import load_state_dict
    from modelconv.api.verify import VerificationReport, verify
    from modelconv.migration import IterationResult, Migration

__all__ = [
    "ConversionReport",
    "IterationResult",
    "Migration",
    "ModelConvError",
    "Summary",
    "VerificationReport",
    "convert",
    "inspect",
    "jit",
    "load",
    "load_state_dict",
    "verify",
]

# Each name is imported at its first use, so that only those who need torch wait for it.
_HOMES = {
    **{name: f"api.{name}" for name in ("convert", "inspect", "load", "load_state_dict", "verify")},
    **dict.fromkeys(("IterationResult", "Migration"), "migration"),
    "ConversionReport": "api.convert",
    "Summary": "api.inspect",
    "VerificationReport": "api.verify",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from modelconv.garbage import collector_paused

        with collector_paused():
            if name == "jit":
                return importlib.import_module(f"{__name__}.jit")
            if name not in _HOMES:
                raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
            return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
