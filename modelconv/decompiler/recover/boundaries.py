"""Where a module's work starts and ends in a flat trace, which records only its use of weights."""

from __future__ import annotations

import re
from collections import defaultdict
from itertools import filterfalse

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Node
from modelconv.decompiler.recover import stateless
from modelconv.decompiler.recover.spans import Body
from modelconv.script.ir import walk

MAX_INPUTS = 3
# How far a module's work may reach before its first use of a weight, and after its last.
_MAX_HEAD = 8
_MAX_TAIL = 24
_RESIDUAL_NAME = re.compile(r"res|block|bottleneck", re.IGNORECASE)
Span = tuple[int, int]


def _kind(node: Node) -> object:
    """Equal for modules that are likely of one class."""
    return tuple((name, child.layer and child.layer.name) for name, child in node.children.items())


def _has_spare(node: Node, hints: list[str]) -> bool:
    return any(x.is_empty and stateless.is_named(x, hints) for x in node.children.values())


def _holds_only_layers(node: Node) -> bool:
    return bool(node.children) and all(x.layer or x.is_empty for x in node.children.values())


class Boundaries:
    def __init__(self, body: Body, nodes: list[Node]) -> None:
        self.body = body
        # What follows the last layer in each module of a kind.
        self._following: defaultdict[object, set[str]] = defaultdict(set)
        for node in filter(_holds_only_layers, nodes):
            if lines := body.lines_of(node):
                self._following[_kind(node)].add(self._operator(lines[-1] + 1))
        # The operators that ended the last module of each list.
        self._tails: dict[Node, list[str]] = {}

    def _operator(self, index: int) -> str:
        if not self.body.can_move(index):
            return ""
        return syntax.operator(walk.expressions(self.body.lines[index].statement)[0])

    def _hints(self, index: int, node: Node) -> list[str]:
        """Parts of the usual names of the weightless layer that could have made this line."""
        if not self.body.can_move(index):
            return []
        statement = self.body.lines[index].statement
        return stateless.hints(statement) if stateless.match(statement, node) else []

    def _free_until(self, stop: int) -> int:
        limit = stop + _MAX_TAIL
        return next(filterfalse(self.body.can_move, range(stop, limit)), limit)

    def _gives_one(self, start: int, stop: int) -> bool:
        return len(self.body.results(start, stop)) == 1

    def continues(self, start: int, stop: int) -> bool:
        """Whether the line at `stop` takes over the span's result."""
        same_inputs = self.body.inputs(start, stop + 1) == self.body.inputs(start, stop)
        return same_inputs and self._gives_one(start, stop + 1)

    def of(self, node: Node, parent: Node, start: int, stop: int) -> Span | None:
        """Widen the span from the module's first use of a weight to its last."""
        if not node.children and (span := self._between_reshapes(start, stop)):
            return span
        if not (node.children or parent.is_list):
            return None
        before, after = _neighbours(node, parent)
        last_use = stop
        start = self._head(node, before, start, stop)
        stop = self._closed(start, stop)
        if (end := self._up_to_next(after, start, stop)) is not None:
            self._tails[parent] = list(map(self._operator, range(last_use, end)))
            return start, end
        if parent.is_list and after is None and (end := self._as_before(parent, start, last_use)):
            return start, max(end, stop)
        may_end = not (after and after.is_empty)
        if (end := self._shortcut(node, parent, start, stop)) is not None:
            stop = end
        if self._ends_in_activation(node, parent, start, stop, end is not None, may_end):
            stop += 1
        return start, self._with_named_layers(node, start, stop)

    def _between_reshapes(self, start: int, stop: int) -> Span | None:
        """The span with both views, if it flattens its input and then restores the sizes."""
        if not {self._operator(start - 1), self._operator(stop)} <= {"view", "reshape"}:
            return None
        inputs = self.body.inputs(start - 1, stop + 1)
        restores = len(inputs) == 1 and inputs[0] in self.body.lines[stop].reads
        return (start - 1, stop + 1) if restores and self._gives_one(start - 1, stop + 1) else None

    def _head(self, node: Node, before: Node | None, start: int, stop: int) -> int:
        """Take in the lines that prepare one input from another, and the sizes that are read."""
        body, best = self.body, start
        for first in range(start - 1, start - 1 - _MAX_HEAD, -1):
            if not body.can_move(first):
                # Nothing stands between the modules of a Sequential.
                follows = before and first >= 0 and body.lines[first].calls(before)
                return first + 1 if follows else best
            if body.outputs(first, stop) != body.outputs(start, stop):
                continue
            is_size = not any(map(syntax.is_tensor, body.lines[first].writes))
            is_pooling = "pool" in node.name.lower() and self._operator(first) == "select"
            is_fewer = 0 < len(body.inputs(first, stop)) < len(body.inputs(best, stop))
            if is_fewer or (best == first + 1 and (is_size or is_pooling)):
                best = first
        return best

    def _closed(self, start: int, stop: int) -> int:
        """The first end at which the span has one result, after any reshapes of that result."""
        if self._gives_one(start, stop):
            return stop
        ends = range(stop + 1, self._free_until(stop) + 1)
        end = next((end for end in ends if self._gives_one(start, end)), stop)
        if any(self._operator(index) in syntax.RESHAPES for index in range(stop, end - 1)):
            while self._operator(end) in syntax.RESHAPES and self.continues(start, end):
                end += 1
        return end

    def _up_to_next(self, after: Node | None, start: int, stop: int) -> int | None:
        """The last place before the next module of a list where one tensor is handed on."""
        limit = self._free_until(stop)
        if after is None or limit >= len(self.body.lines) or not self.body.lines[limit].uses(after):
            return None
        inputs = self.body.inputs(start, stop)
        ends = (end for end in range(limit, stop - 1, -1) if self._gives_one(start, end))
        return next((end for end in ends if self.body.inputs(start, end) == inputs), None)

    def _as_before(self, parent: Node, start: int, stop: int) -> int | None:
        """The end of a list's last module, if the operators that ended the one before follow."""
        tail = self._tails.get(parent)
        end = stop + len(tail or ())
        is_same = tail and tail == list(map(self._operator, range(stop, end)))
        return end if is_same and self._gives_one(start, end) else None

    def _shortcut(self, node: Node, parent: Node, start: int, stop: int) -> int | None:
        """The end of the block's residual sum. None in a transformer, where the parent adds."""
        has_own = any(child.is_empty for child in node.children.values())
        if not (has_own or parent.is_list or _RESIDUAL_NAME.search(node.name)):
            return None
        inputs = self.body.inputs(start, stop)
        for index in range(stop, min(self._free_until(stop), stop + 5)):
            if self.body.inputs(start, index + 1) != inputs:
                break
            joins = self._operator(index).removesuffix("_") in ("add", "cat", "mul", "sub")
            reads = set(self.body.lines[index].reads)
            if joins and len(reads) > 1 and self._gives_one(start, index + 1):
                is_sublayer = _is_sublayer(node) and self._operator(index).startswith("add")
                return None if is_sublayer else index + 1
        return None

    def _ends_in_activation(
        self, node: Node, parent: Node, start: int, stop: int, after_sum: bool, may_end: bool
    ) -> bool:
        hints = self._hints(stop, node)
        if "act" not in hints or not self.continues(start, stop):
            return False
        if _has_spare(node, hints):
            # Its one layer may be called again, but not from among other blocks.
            is_sum = after_sum or self._operator(stop - 1).startswith("add")
            return is_sum or _holds_only_layers(node)
        if parent.is_list:
            return may_end
        if _has_spare(parent, hints) and len(node.children) > 1:
            return False
        is_first = all("act" not in self._hints(index, node) for index in range(start, stop))
        return after_sum or (is_first and self._following[_kind(node)] == {self._operator(stop)})

    def _with_named_layers(self, node: Node, start: int, stop: int) -> int:
        """Take in a pooling or a dropout, if the block has a child for it that is still unused."""
        spare = [child for child in node.children.values() if child.is_empty]
        for index in range(start, stop + _MAX_TAIL) if spare else ():
            hints = self._hints(index, node)
            child = next((each for each in spare if stateless.is_named(each, hints)), None)
            if index >= stop and not (child and self.continues(start, index)):
                return index
            if child:
                spare.remove(child)
        return stop


def _neighbours(node: Node, parent: Node) -> tuple[Node | None, Node | None]:
    if not parent.is_list:
        return None, None
    before, after = (parent.children.get(str(int(node.name) + step)) for step in (-1, 1))
    return before, after


def _is_sublayer(node: Node) -> bool:
    layers = {inner.layer.name for inner in node.walk() if inner.layer}
    is_dense = not any(name.startswith(("Conv", "BatchNorm")) for name in layers)
    return is_dense and not _RESIDUAL_NAME.search(node.name)
