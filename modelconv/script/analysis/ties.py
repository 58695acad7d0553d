"""The strides on the way to `max` and its kin, which decided between equal values."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache

from modelconv.releases import Release
from modelconv.script.analysis.aliases import Aliases, reads_container, shared_operands
from modelconv.script.analysis.facts import ignored_layout, tensor_operands
from modelconv.script.analysis.origins import Method, Origins, Value
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.types import Kind
from modelconv.script.operators import build

_EXTREMES = re.compile(r"(_|_th_)?(arg)?(max|min)")
_PERMUTES = frozenset("t transpose permute t_ transpose_ lstm gru rnn_tanh rnn_relu".split())


class Ties:
    def __init__(self, origins: Origins, release: Release) -> None:
        self._origins = origins
        self._release = release
        aliases = cache(lambda method: Aliases(origins.methods[method]))

        def followed_strides(method: Method, call: Call) -> bool:
            if "arg" in call.short_name:
                return release.before("1.3")
            return call.type.kind is Kind.TUPLE and aliases(method).result_is_used(call, 1)

        self._readers = [
            (method, call)
            for method, call in origins.calls
            if _EXTREMES.fullmatch(call.short_name) and followed_strides(method, call)
        ]

    def sources(self) -> set[Call]:
        """The calls whose results must have their old strides."""

        def operands(call: Call) -> tuple[Expr, ...]:
            return () if was_new_and_contiguous(call) else _tensor_children(call)

        # Where the operand itself was contiguous, the rule for ties mends it.
        read = (x for x in self._operands() if not x[1].type.facts.was_contiguous)
        return self._origins.of(read, operands)

    def warnings(self) -> list[str]:
        """Warn of the layouts that followed a rule of their own, which is not reproduced."""
        if not self._readers:
            return []
        near = {x for x in self._behind(self._operands()) if self._had_own_rule(x)}
        calls = ((method, call) for method, call in self._origins.calls if near and call in near)
        far = self._behind((method, x) for method, call in calls for x in walk.children(call))
        if not any(map(_only_crops, near)) and _PERMUTES.isdisjoint(x.short_name for x in far):
            return []
        names = ", ".join(sorted({call.schema.name for _, call in self._readers}))
        return [f"{names}: of equal values in a permuted or cropped tensor, another may now win"]

    def _operands(self) -> Iterable[Value]:
        return ((method, call["self"]) for method, call in self._readers)

    def _behind(self, values: Iterable[Value]) -> set[Call]:
        def operands(call: Call) -> tuple[Expr, ...]:
            is_settled = ignored_layout(call, self._release) and not _only_crops(call)
            return () if is_settled else _tensor_children(call)

        return self._origins.of(values, operands)

    def _had_own_rule(self, call: Call) -> bool:
        if _only_crops(call):
            return True
        if shared_operands(call) or reads_container(call) or ignored_layout(call, self._release):
            return False
        # Operands of different layouts were weighed otherwise, and 1.4 kept only channels last.
        layouts = sum(facts.rank is None or facts.rank > 1 for facts in tensor_operands(call))
        return layouts > 1 or (layouts == 1 and not self._release.before("1.4"))


def was_new_and_contiguous(call: Call) -> bool:
    kinds = call.type.args if call.type.kind is Kind.TUPLE else (call.type,)
    is_new = not shared_operands(call) and not reads_container(call)
    return is_new and all(kind.facts.was_contiguous for kind in kinds)


def _tensor_children(call: Call) -> tuple[Expr, ...]:
    return walk.children(call) if call.type.holds(Kind.TENSOR) else ()


def _only_crops(call: Call) -> bool:
    """Whether this is padding that adds nothing, which gave a view and now gives a copy."""
    if call.short_name != "constant_pad_nd" or not isinstance(pad := call["pad"], tree.MakeList):
        return False
    return all(isinstance(x := build.literal(item), int) and x <= 0 for item in pad.items)
