"""Chains of `slice`, `select` and `index` as one subscript, and assignment to one."""

from __future__ import annotations

from modelconv.decompiler import syntax
from modelconv.decompiler.spelling import source
from modelconv.decompiler.spelling.printer import Printer
from modelconv.decompiler.spelling.source import Code, Level
from modelconv.frozen import frozen
from modelconv.script.ir import types
from modelconv.script.ir.tree import Call, Expr

_EVERYTHING = source.raw(":")
_ELLIPSIS = source.raw("...")
_STEPS = (*syntax.INDEXING, "unsqueeze")
_END = 2**63 - 1


@frozen
class _Subscript:
    tensor: Expr
    entries: tuple[Code, ...] = ()
    # How many axes of the result the entries stand for; None when no entry can be added.
    axes: int | None = 0

    def code(self, printer: Printer) -> Code:
        entries = list(self.entries)
        while len(entries) > 1 and entries[-1] == _EVERYTHING and entries[0] != _ELLIPSIS:
            entries.pop()
        return source.subscript(printer.expr(self.tensor), *entries)


def spell(call: Call, printer: Printer) -> Code | None:
    found = _subscript(call, printer)
    if found and syntax.calls(call, "unsqueeze") and found.tensor is call["self"]:
        return None  # alone, the method reads better
    return found.code(printer) if found else None


def assignment(call: Call, printer: Printer) -> tuple[str, Code] | None:
    """`x[...] = ` or the like and its value, for a call whose result is not used."""
    name, given = syntax.operator(call), [operand for _, operand in syntax.given(call)]
    sign = syntax.form(call, "sign") if syntax.updates(call) else "="
    found = None
    if name == "index_put_" and len(given) == 3:
        found = _by_tensors(call, printer)
    elif len(given) == 2 and syntax.calls(view := given[0], *syntax.INDEXING):
        is_filled = name == "fill_" and not syntax.is_tensor(given[1])
        if syntax.is_tensor(view) and (name == "copy_" or is_filled or sign != "="):
            found = _subscript(view, printer)
    return (f"{found.code(printer).text} {sign} ", printer.expr(given[-1])) if found else None


def has_only_tensors(call: Call) -> bool:
    """Whether no index can be None, which methods such as `index_put_` refuse."""
    indices = call.get("indices")
    if indices is None or indices.type != types.list_of(types.optional(types.TENSOR)):
        return True
    found = syntax.tensor_indices(call)
    return found is not None and all(found)


def bounds(call: Call, printer: Printer) -> Code:
    """`start:end:step`, of a tensor, a list or a string."""

    def part(name: str, *usual: object) -> Code:
        given = syntax.operand(call, name)
        if syntax.constant(given) in (None, *usual):
            return source.raw("")
        return source.at_least(Level.SUM, printer.expr(given))

    step = part("step", 1)
    # Going backwards, 0 is no longer the start.
    known = syntax.value(call, "step")
    forwards = syntax.is_tensor(call) or (isinstance(known, int) and known > 0)
    start, end = (part("start", 0), part("end", _END)) if forwards else (part("start"), part("end"))
    spaced = min(start.level, end.level) < Level.UNARY and start.text and end.text
    code = source.join(start, " : " if spaced else ":", end, ":" * bool(step.text), step)
    return _EVERYTHING if code.text == ":" else code


def _subscript(call: Call, printer: Printer) -> _Subscript | None:
    name = syntax.operator(call)
    if name == "index":
        return _by_tensors(call, printer)
    if name not in _STEPS or call.get("self") is None:
        return None
    dim = syntax.value(call, "dim")
    if not isinstance(dim, int) or not -4 <= dim <= 8:
        return None
    if name == "unsqueeze":
        entry = source.raw("None")
    else:
        entry = bounds(call, printer) if name == "slice" else printer.expr(call["index"])
    if dim < 0:
        return _from_the_end(call, entry, -dim - 1, printer)
    inner = _inner(call["self"], dim, printer)
    entries = (*inner.entries, *_all(dim - (inner.axes or 0)), entry)
    return _Subscript(inner.tensor, entries, dim + (name != "select"))


def _from_the_end(call: Call, entry: Code, after: int, printer: Printer) -> _Subscript:
    """An entry with so many axes after it, in the operand's subscript if that leaves it room."""
    tensor, room = call["self"], after + (not syntax.calls(call, "unsqueeze"))
    inner = _subscript(tensor, printer) if syntax.calls(tensor, *_STEPS) else None
    if inner and inner.entries[0] == _ELLIPSIS:
        kept = inner.entries[: len(inner.entries) - room]
        if kept + _all(room) == inner.entries:
            return _Subscript(inner.tensor, (*kept, entry, *_all(after)), None)
    return _Subscript(tensor, (_ELLIPSIS, entry, *_all(after)), None)


def _all(count: int) -> tuple[Code, ...]:
    return (_EVERYTHING,) * count


def _inner(tensor: Expr, dim: int, printer: Printer) -> _Subscript:
    """The subscript that an entry for the axis `dim` of `tensor` can be added to."""
    found = _subscript(tensor, printer) if syntax.calls(tensor, *_STEPS) else None
    if found is None or found.axes is None or found.axes > dim:
        return _Subscript(tensor)
    return found


def _by_tensors(call: Call, printer: Printer) -> _Subscript | None:
    indices = syntax.tensor_indices(call)
    if indices is None or _moves_axes(indices):
        return None
    entries = [printer.expr(index) if index else _EVERYTHING for index in indices]
    tensor = call["self"]
    while syntax.calls(tensor, "slice") and bounds(tensor, printer) == _EVERYTHING:
        tensor = tensor["self"]
    return _Subscript(tensor, tuple(entries), None) if entries else None


def _moves_axes(indices: list[Expr | None]) -> bool:
    """Indices that stand apart put their axes first. Python leaves 0-dim ones out of that."""
    places = [place for place, index in enumerate(indices) if index]
    are_apart = bool(places) and places[-1] - places[0] >= len(places)
    return are_apart and not all(index.type.facts.has_dims for index in indices if index)
