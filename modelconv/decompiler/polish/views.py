"""Keeps `index` a copy. Python's `x[i]` is a view if `i` is a 0-dim tensor."""

from __future__ import annotations

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.model import DType
from modelconv.script.analysis.aliases import shared_operands
from modelconv.script.analysis.effects import Effect, is_mutable
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Assign, Block, Call, Expr, Function, Statement

# How many statements further on the uses of a result are looked for.
_REACH = 40
_MASKS = {DType.bool, DType.uint8}


def keep_copies(function: Function, effects: Effects) -> Function:
    """Clone a possible view, unless it is used up before anything is written."""
    if not any(map(_may_be_a_view, walk.all_expressions(function.body))):
        return function
    uses = walk.reads(function.body)

    def is_used_up(view: Call, block: Block) -> bool:
        """`block` starts with the statement that holds `view`."""
        holders: set[Expr] = {view}
        unread = 0
        for statement in block:
            value = walk.expressions(statement)[0]
            if effects.of_block((statement,)) is Effect.WRITES or walk.blocks(statement):
                return False
            unread -= sum(x in holders for x in walk.variables(value))
            if not holders.isdisjoint(_shared(value, effects)):
                if not isinstance(statement, Assign | tree.Unpack):
                    return False
                holders.update(walk.targets(statement))
                unread += sum(uses[var.name] for var in walk.targets(statement))
            if not unread:
                return True
        return False

    def copied(expr: Expr, rest: Block) -> Expr:
        is_copied = isinstance(expr, Call) and _may_be_a_view(expr) and not is_used_up(expr, rest)
        expr = walk.map_children(expr, lambda child: copied(child, rest))
        return syntax.make_call("python::copy", expr.type, of=expr) if is_copied else expr

    def visit(block: Block) -> Block:
        def changed(index: int, statement: Statement) -> Statement:
            rest = block[index : index + _REACH]
            statement = walk.map_expressions(statement, lambda expr: copied(expr, rest))
            return walk.map_blocks(statement, visit)

        return tuple(changed(*pair) for pair in enumerate(block))

    return function.having(visit(function.body))


def _may_be_a_view(expr: Expr) -> bool:
    if not (syntax.calls(expr, "index") and syntax.is_tensor(expr)):
        return False
    indices = syntax.tensor_indices(expr)
    facts = (index.type.facts for index in indices or () if index)
    return indices is not None and not any(x.has_dims or x.dtypes <= _MASKS for x in facts)


def _shared(expr: Expr, effects: Effects) -> list[Expr]:
    """The parts of `expr` whose memory its value may share."""
    operands = walk.children(expr)
    if not is_mutable(expr):
        operands = ()
    elif isinstance(expr, syntax.LayerCall):
        operands = () if effects.plan.owner(expr).tensors else operands
    elif _may_be_a_view(expr):
        operands = operands[:1]
    elif isinstance(expr, Call) and operands:
        is_computed = syntax.is_tensor(operands[0]) or syntax.calls(expr, "cat", "stack")
        operands = shared_operands(expr) if is_computed else operands
    return [expr, *(part for operand in operands for part in _shared(operand, effects))]
