"""Operators on lists whose length, whose items or whose index only a call will know."""

from __future__ import annotations

from typing import Any

import torch

from modelconv.graphs.capture.merging import Rows, as_rows, rows_in
from modelconv.graphs.capture.numbers import SymbolTape
from modelconv.graphs.capture.tape import CaptureError
from modelconv.graphs.restated.common import select
from modelconv.graphs.symbols import SYMBOLS, has_hint


def on_rows(name: str, operands: list[Any], tape: SymbolTape) -> Any:
    """An operator, one of whose operands is a list of unknown length."""
    items, *rest = operands
    if name in ("append", "extend", "add_", "add"):
        parts = [as_rows(x, tape) for x in (items, rest if name == "append" else rest[0]) if x]
        joined = Rows(tape.record(torch.cat, [x.tensor for x in parts]), parts[0].kind)
        tape.tie(joined.tensor, *(x.tensor for x in parts))
        if name == "add":
            return [joined]
        items[:] = [joined]
        return items
    if rows := rows_in(items):
        match name:
            case "len":
                return tape.record(torch.Tensor.size, rows.tensor, 0)
            case "list" | "copy":
                return [rows]
            case "clear":
                return items.clear()
            case "reverse":
                items[:] = [Rows(tape.record(torch.flip, rows.tensor, [0]), rows.kind)]
                return None
            case "slice":
                return [Rows(tape.record(torch.ops.aten.slice, rows.tensor, 0, *rest), rows.kind)]
            case "__getitem__":
                item = tape.record(select, rows.tensor, 0, rest[0])
                return tape.from_tensor(item, rows.kind) if rows.kind else item
            case "pop" | "Delete" if isinstance(rest[0], int) and rest[0] in (0, -1):
                item = on_rows("__getitem__", operands, tape)
                start, end = (None, -1) if rest[0] else (1, None)
                items[:] = on_rows("slice", [items, start, end, 1], tape)
                return item
            case "_set_item":
                item = tape.as_tensor(rest[1])
                changed = tape.record(_with_row, rows.tensor, rest[0], item)
                tape.tie(changed, rows.tensor, item)
                items[:] = [Rows(changed, rows.kind)]
                return items
            case "stack":
                return tape.record(_stacked, rows.tensor, rest[0])
            case "cat" | "concat":
                dim = rest[0] % (rows.tensor.dim() - 1)
                return tape.record(lambda x: _stacked(x, dim).flatten(dim, dim + 1), rows.tensor)
    return NotImplemented


def spread(items: Any, tape: SymbolTape, use: str) -> None:
    """Give a list its real items back, which holds the graph to the example's length."""
    if rows := rows_in(items):
        if not has_hint(rows.tensor.size(0)):
            raise CaptureError(f"it {use} a list whose length the input decides")
        tensors = tape.record(torch.unbind, rows.tensor)
        items[:] = [tape.from_tensor(x, rows.kind) if rows.kind else x for x in tensors]


def on_symbols(name: str, operands: list[Any], tape: SymbolTape) -> Any:
    """An operator on a list that has a symbol as an item or an index. None if it is no such."""
    items: Any = operands[0]
    other: Any = operands[1] if operands[1:] else None
    match name:
        case "eq" | "ne":
            tests = (_equal(x, y, tape) for x, y in zip(items, other, strict=True))
            is_equal = len(items) == len(other) and tape.all(list(tests))
            return is_equal if name == "eq" else tape.negated(is_equal)
        case "__contains__":
            return tape.any([_equal(x, other, tape) for x in items])
        case "all" | "any":
            tests = (tape.negated(_equal(x, 0, tape)) for x in items)
            return getattr(tape, name)(list(tests))
        case "min" | "max" | "sum" if other is None:
            total, *others = items
            for item in others:
                total = tape.compute("add" if name == "sum" else name, None, total, item)
            return total
        case "__getitem__" if not has_hint(other):
            return on_rows(name, [[as_rows(items, tape)], other], tape)
        case "_set_item" if not has_hint(other):
            items[:] = [as_rows(items, tape)]
            return on_rows(name, operands, tape)
    return None


def _with_row(rows: torch.Tensor, index: Any, item: torch.Tensor) -> torch.Tensor:
    select(rows := rows.clone(), 0, index).copy_(item)
    return rows


def _equal(left: Any, right: Any, tape: SymbolTape) -> Any:
    is_open = isinstance(left, SYMBOLS) or isinstance(right, SYMBOLS)
    return tape.compute("eq", bool, left, right) if is_open else left == right


def _stacked(rows: torch.Tensor, dim: int) -> torch.Tensor:
    return rows.movedim(0, dim).clone(memory_format=torch.contiguous_format)
