"""What the search finds out about the arguments of `forward`, in words."""

from __future__ import annotations

from collections.abc import Iterator

from modelconv.script.evaluate.shapes.values import Shaped
from modelconv.script.inputs.search import Search
from modelconv.script.inputs.signature import as_options
from modelconv.script.ir import types
from modelconv.script.ir.tree import Program
from modelconv.text import counted, printable, some_of

_SECONDS = 10
_MOST_LAYERS = 6
_SEARCH_ON = "converting to export without --input searches on, by running the model"


class Description:
    """One search by dry runs, of a program that has a `forward`."""

    def __init__(self, program: Program) -> None:
        self._program = program
        search = self._search = Search(program, seconds=_SECONDS)
        self._found = search.find(wants_whole=True)
        self._is_whole = self._found is not None and not search.tried[self._found].obstacle
        self._free = search.free_axes(self._found) if self._found and self._is_whole else []

    def working_inputs(self) -> tuple[str, ...] | None:
        """The texts for `--input`, if they were followed to the end."""
        return self._texts() if self._is_whole else None

    def remark(self) -> str:
        search, names = self._search, self._search.signature.names
        if beyond := search.signature.beyond:
            return printable(f"no value can be made up for {some_of(beyond)}")
        if self._found is None:
            tried = counted(len(search.tried), "shape")
            return f"none of {tried} that were tried fits the code; {_SEARCH_ON}"
        if not self._is_whole:
            return (
                f"{as_options(self._texts()) or 'the call'} fits up to"
                f" {search.tried[self._found].obstacle}, which cannot be followed; {_SEARCH_ON}"
            )
        free = [f"axis {axis} of {names[index]}" for group in self._free for index, axis in group]
        others = f", and other sizes fit too for {', '.join(free)}" if free else ""
        return printable(f"its shapes fit all of the code{others}")

    def lines(self) -> list[str]:
        """A few for each parameter."""
        search = self._search
        furthest = max(search.tried, key=lambda x: search.tried[x].progress, default=None)
        inputs = furthest if self._found is None else self._found
        tensors = [] if inputs is None else search.asked(inputs)
        named = dict(zip(search.signature.names, enumerate(tensors), strict=False))
        lines: list[str] = []
        for parameter in self._program.modules[()].methods["forward"].parameters:
            name, kind = parameter.variable.name, parameter.variable.type
            if kind == types.TENSOR and name in named:
                lines += self._tensor(name, *named[name])
                continue
            lines.append(f"{name}: {kind}{' (may be left out)' if parameter.default else ''}")
            for item in (item for item in named if item.startswith(f"{name}[")):
                lines += (f"  {line}" for line in self._tensor(item, *named[item]))
        return list(map(printable, lines))

    def _texts(self) -> tuple[str, ...]:
        return self._search.signature.texts(self._search.typed(self._found or ()))

    def _tensor(self, name: str, index: int, tensor: Shaped) -> Iterator[str]:
        assert tensor.demands
        free = {axis for group in self._free for at, axis in group if at == index}
        sizes = ("?" if axis in free else str(size) for axis, size in enumerate(tensor.shape))
        dtype = tensor.demands.dtype.name if tensor.demands.dtype else "Tensor"
        yield f"{name}: {dtype}[{', '.join(sizes)}]" if self._is_whole else f"{name}: {dtype}"
        keys = {weight: key for key, weight in self._program.modules[()].module.state()}
        for weight, layer in list(tensor.demands.layers)[:_MOST_LAYERS]:
            owner = keys[weight].rpartition(".")[0] if weight in keys else ""
            yield f"  goes into {owner}, {layer}" if owner else f"  goes into {layer}"
