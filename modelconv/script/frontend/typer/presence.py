"""Which Optional values are known not to be None, where a test of them has been passed."""

from __future__ import annotations

from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Expr
from modelconv.script.ir.types import Kind
from modelconv.script.operators import build

Present = frozenset[Expr]


class Presence:
    def __init__(self) -> None:
        # Those at the current statement.
        self.known: Present = frozenset()
        # For each bool variable, those that it proves when it is false, and when it is true.
        self._proofs: dict[Expr, tuple[Present, Present]] = {}

    def proved_by(self, condition: Expr, holds: bool) -> Present:
        return self._proofs[condition][holds] if condition in self._proofs else frozenset()

    def define(self, flag: Expr, value: Expr) -> None:
        """Note what `flag = value` will prove."""
        if not isinstance(value, tree.Call) or value.type.kind is not Kind.BOOL:
            return
        match value.short_name, walk.children(value):
            case "__not__", [tested]:
                self._proofs[flag] = self.proved_by(tested, True), self.proved_by(tested, False)
            case "__is__" | "__isnot__" as name, operands if any(map(build.is_none, operands)):
                proof = frozenset(x for x in operands if not build.is_none(x)), frozenset[Expr]()
                self._proofs[flag] = proof if name == "__is__" else proof[::-1]

    def merge(self, merged: Expr, branches: list[tuple[Expr, Present]]) -> None:
        """Note what holds of a variable that takes a value in each of the branches."""

        def proof(holds: bool) -> Present:
            possible = [
                known | self.proved_by(value, holds)
                for value, known in branches
                if build.literal(value) is not (not holds)
            ]
            return frozenset.intersection(*possible) if possible else frozenset()

        if merged.type.kind is Kind.BOOL:
            self._proofs[merged] = proof(False), proof(True)
        elif merged.type.kind is Kind.OPTIONAL and all(
            value in known or value.type.kind not in (Kind.OPTIONAL, Kind.NONE)
            for value, known in branches
        ):
            self.known |= {merged}
