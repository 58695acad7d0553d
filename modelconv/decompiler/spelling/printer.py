"""What a spelling needs from the printer of expressions."""

from __future__ import annotations

from typing import Protocol

from modelconv.decompiler.spelling.source import Code
from modelconv.script.ir.tree import Expr


class Printer(Protocol):
    # What `numbers.varying` found in the method that is being printed.
    varying: set[str]
    # The variables that the enclosing `if`s have found among ASCII literals.
    ascii: set[Expr]

    def expr(self, expr: Expr) -> Code:
        """The value with its exact type."""

    def operand(self, expr: Expr) -> Code:
        """The value for an operator to read: a list may be a tuple, and a device its name."""
