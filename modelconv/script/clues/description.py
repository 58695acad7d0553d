"""What the code shows of the arguments of `forward`, in words."""

from __future__ import annotations

from collections.abc import Iterator

from modelconv.script.clues import MOST_AXES, Clues, Knowledge, find_clues
from modelconv.script.clues.search import Search
from modelconv.script.ir import types
from modelconv.script.ir.tree import Parameter, Program
from modelconv.script.ir.types import Kind
from modelconv.text import counted, printable, some_of

_SECONDS = 10
_MOST_USES = 10
_MOST_TENSORS = 12


def describe(program: Program) -> list[str]:
    """A few lines for each parameter. A model with no `forward` has none."""
    forward = program.modules[()].methods.get("forward")
    if forward is None:
        return []
    clues = find_clues(program, forward)
    return [printable(line) for x in forward.parameters for line in _parameter(x, clues)]


def suggest(program: Program) -> str:
    """The options for the parameters without a default, with ? for what the user must fill in."""
    forward = program.modules[()].methods["forward"]
    known = find_clues(program, forward).known
    options = []
    for variable in (x.variable for x in forward.parameters if x.default is None):
        if variable.name not in known or not known[variable.name].shapes:
            options.append("--input ?")
            continue
        sizes, dtype = _shape(known[variable.name])[0], known[variable.name].dtype
        options.append(f"--input {','.join(sizes)}{f':{dtype.name}' if dtype else ''}")
    return " ".join(options)


def search_result(program: Program) -> tuple[tuple[str, ...] | None, str]:
    """The texts for `--input` that dry runs find, and what there is to say about them."""
    search = Search(program, seconds=_SECONDS)
    if beyond := search.signature.beyond:
        return None, printable(f"no value can be made up for {some_of(beyond)}")
    if (inputs := search.find()) is None:
        return None, (
            f"none of {counted(len(search.tried), 'shape')} that were tried fits the code;"
            " converting to export without --input searches on, by running the model"
        )
    if not search.tried[inputs].is_sure:
        remark = "its shapes fit as far as they can be followed without running the model"
    else:
        groups = search.free_axes(inputs)
        free = [f"axis {axis} of {search.signature.names[i]}" for x in groups for i, axis in x]
        remark = "its shapes fit all of the code"
        remark += f", and other sizes fit too for {_listed(free)}" if free else ""
    return search.signature.texts(search.typed(inputs)), printable(remark)


def _parameter(parameter: Parameter, clues: Clues) -> Iterator[str]:
    name, kind = parameter.variable.name, parameter.variable.type
    optional = "" if parameter.default is None else " (may be left out)"
    if types.required(kind).kind is Kind.TENSOR:
        yield from _tensor(name, clues, optional or ("" if kind == types.TENSOR else " or None"))
        return
    yield f"{name}: {kind}{optional}"
    inside = [key for key in clues.known if key.startswith(f"{name}[")]
    for key in inside[:_MOST_TENSORS]:
        yield from (f"  {line}" for line in _tensor(key, clues))
    if len(inside) > _MOST_TENSORS:
        yield f"  and {len(inside) - _MOST_TENSORS} more tensors"
    elif not inside and "Tensor" in str(kind):
        yield "  unknown: the dtypes and the shapes of its tensors"


def _tensor(name: str, clues: Clues, remark: str = "") -> Iterator[str]:
    known = clues.known[name]
    if not known.shapes:  # The uses contradict each other, so that some were misread.
        known = Knowledge(dtype=known.dtype)
    sizes, unknown = _shape(known)
    yield f"{name}: {known.dtype.name if known.dtype else 'Tensor'}[{', '.join(sizes)}]{remark}"
    uses = [f"{text} {use or 'is taken'}" for text, use in clues.uses.get(name, ())]
    yield from (f"  {use}" for use in uses[:_MOST_USES])
    if len(uses) > _MOST_USES:
        yield f"  and {len(uses) - _MOST_USES} more uses"
    if unknown := unknown if known.dtype else ["the dtype", *unknown]:
        yield f"  unknown: {_listed(unknown)}"


def _shape(known: Knowledge) -> tuple[list[str], list[str]]:
    """The sizes, with ? for an unknown one and ... for any more axes, and what is unknown."""
    least = min(known.shapes)
    if len(known.shapes) == 1 and least < MOST_AXES:
        axes = [str(axis) for axis, size in enumerate(known.shapes[least]) if size is None]
        plural = "sizes of axes" if len(axes) > 1 else "size of axis"
        return _spelled(known.shapes[least]), [f"the {plural} {_listed(axes)}"] if axes else []
    front = [known.size(axis) for axis in range(least)]
    back = [known.size(axis) for axis in range(-least, 0)]
    sizes = ["...", *_spelled(back)] if any(back) else [*_spelled(front), "..."]
    rank = f"the number of axes (at least {least})" if least > 1 else "the number of axes"
    return sizes, [rank, "the other sizes" if any(front + back) else "their sizes"]


def _spelled(sizes: tuple[int | None, ...] | list[int | None]) -> list[str]:
    return ["?" if size is None else str(size) for size in sizes]


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))
