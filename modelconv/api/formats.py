"""The table of output formats. Each writer is imported when it is first used."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from modelconv.errors import OptionError
from modelconv.storage.names import companion_names

if TYPE_CHECKING:
    from modelconv.model import Model
    from modelconv.writers.options import WriteOptions, Written


@dataclass(frozen=True)
class Format:
    name: str
    # The suffixes that choose this format, and the one that a new file gets.
    suffixes: tuple[str, ...]
    holds_code: bool = False
    needs_inputs: bool = False
    is_folder: bool = False
    records_device: bool = True
    # The suffix for which its stock loader expects another format.
    misread_suffix: str = ""
    has_companions: bool = False

    @property
    def suffix(self) -> str:
        return self.suffixes[0] if self.suffixes else ""

    def companions(self, name: str) -> tuple[str, ...]:
        return companion_names(name) if self.has_companions else ()

    def misreads(self, path: str | PurePath) -> bool:
        return bool(self.misread_suffix) and str(path).endswith(self.misread_suffix)

    def misreading(self, path: str | PurePath) -> str:
        return (
            f"{path} is {self.name}, but its loader takes a path that ends in"
            f" {self.misread_suffix} for another format; rename it to end in {self.suffix}"
        )

    def check_options(self, **options: object) -> None:
        """Refuse those of `convert`'s options that this format would have to ignore."""
        for name in ("inputs", "dynamic", "method", "tolerance"):
            if options.get(name) and not self.needs_inputs:
                cause = f"--{name.removesuffix('s')} has no meaning for {self.name}"
                raise OptionError(cause, "It goes with --to export and --to onnx.")
        for name in ("constants", "rename", "salvage"):
            if options.get(name) and self.holds_code:
                cause = f"--{name} has no meaning for {self.name}"
                raise OptionError(cause, "It goes with --to state-dict and --to safetensors.")

    def write(self, model: Model, destination: Path, options: WriteOptions) -> Written:
        """Create `destination`. The caller syncs it and gives it its final name."""
        match self.name:
            case "state-dict":
                from modelconv.writers.state_dict import write
            case "safetensors":
                from modelconv.writers.safetensors import write
            case "torchscript":
                from modelconv.writers.torchscript import write
            case "python":
                from modelconv.runtime.build import write_python as write
            case "export":
                from modelconv.graphs.export import write
            case _:
                from modelconv.graphs.onnx import write
        return write(model, destination, options)


FORMATS = {
    entry.name: entry
    for entry in (
        Format("state-dict", (".pt", ".pth"), misread_suffix=".safetensors"),
        Format("safetensors", (".safetensors",), records_device=False),
        Format("torchscript", (".ts", ".ot"), holds_code=True),
        Format("python", (), holds_code=True, is_folder=True),
        Format("export", (".pt2",), holds_code=True, needs_inputs=True),
        Format(
            "onnx",
            (".onnx",),
            holds_code=True,
            needs_inputs=True,
            misread_suffix=".ort",
            has_companions=True,
        ),
    )
}


def choose_format(to: str | None, destination: str = "") -> Format:
    """The format named `to`, or else the one that the destination's suffix stands for."""
    if to is None:
        suffix = PurePath(destination).suffix.lower()
        by_suffix = (entry for entry in FORMATS.values() if suffix in entry.suffixes)
        return next(by_suffix, FORMATS["state-dict"])
    if not isinstance(to, str) or to not in FORMATS:
        raise OptionError(f"there is no format {to!r}", f"Choose one of: {', '.join(FORMATS)}.")
    return FORMATS[to]
