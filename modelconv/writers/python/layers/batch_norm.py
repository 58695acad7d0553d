"""The checks and the counting that old code does before a batch norm, as the layer does too."""

from __future__ import annotations

from dataclasses import replace

from modelconv.script import tree, walk
from modelconv.script.tree import Block, Expr, Statement
from modelconv.writers.python import syntax
from modelconv.writers.python.layers.weighted import COUNTER, Use

CLASS_OF_RANK = {2: "BatchNorm1d", 3: "BatchNorm1d", 4: "BatchNorm2d", 5: "BatchNorm3d"}
_CHECKED_RANKS = {(2, 3): "BatchNorm1d", (4,): "BatchNorm2d", (5,): "BatchNorm3d"}
_SIZE_ARITHMETIC = ("size", "len", "__getitem__", "select", "add", "sub", "mul", "eq", "format")


def with_preamble(use: Use, block: Block, index: int) -> tuple[Use, Block]:
    """The use with its class, where a check names it, and the statements that the layer replaces."""
    start = index
    while start > 0:
        statement = block[start - 1]
        if name := _checked_class(statement, use.operands[0]):
            return replace(use, layer=replace(use.layer, name=name)), block[start - 1 : index]
        if not _is_bookkeeping(use, statement, block[index:]):
            break
        start -= 1
    return use, block[start:index]


def _checked_class(statement: Statement, tensor: Expr) -> str | None:
    """The class that `if x.dim() != 4: raise` stands for."""
    match statement:
        case tree.If(condition, [tree.Raise()], []):
            is_both = syntax.calls(condition, "python::and")
            ranks = []
            for test in walk.children(condition) if is_both else (condition,):
                if not syntax.calls(test, "ne"):
                    return None
                found, rank = walk.children(test)
                if not syntax.calls(found, "dim") or found["self"] != tensor:
                    return None
                ranks.append(syntax.constant(rank))
            return next((n for key, n in _CHECKED_RANKS.items() if list(key) == ranks), None)
    return None


def _is_bookkeeping(use: Use, statement: Statement, later: Block) -> bool:
    if use.layer.training is not None:
        return use.layer.training and _counts(use, (statement,))
    if not isinstance(statement, tree.If) or statement.orelse:
        return False
    if syntax.member_of(statement.condition) != (use.owner.path, "training"):
        return False
    if syntax.assignments(statement.body).keys() & syntax.reads(later).keys():
        return False
    return _counts(use, statement.body) or _checks_size(statement.body, use.operands[0])


def _counts(use: Use, block: Block) -> bool:
    """`num_batches_tracked += 1`, in one of its spellings."""
    counter = (use.owner.path, COUNTER)
    match block:
        case [tree.Evaluate(step)] if syntax.calls(step, "add_"):
            pass
        case [tree.Assign(total, step), tree.SetAttr(owner, name, stored)] if stored == total:
            if (syntax.path_of(owner), name) != counter or not syntax.calls(step, "add", "add_"):
                return False
        case _:
            return False
    if not syntax.calls(step, "add", "add_") or not syntax.only_gives(step, "self", "other"):
        return False
    return syntax.member_of(step.get("self")) == counter and syntax.value(step, "other") == 1


def _checks_size(block: Block, tensor: Expr) -> bool:
    """The refusal to train on one value per channel: arithmetic on the input's size, and a raise."""
    if any(isinstance(found, tree.SetAttr | tree.Return) for found in walk.statements(block)):
        return False
    return all(
        expr == tensor
        or (isinstance(expr, tree.Var | tree.Const) and not syntax.is_tensor(expr))
        or (syntax.calls(expr, *_SIZE_ARITHMETIC) and not syntax.is_tensor(expr))
        for expr in walk.all_expressions(block)
    )
