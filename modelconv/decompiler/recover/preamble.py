"""The checks and the counting that scripted layers do first, and that today's do by themselves."""

from __future__ import annotations

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Plan
from modelconv.decompiler.recover.weighted import COUNTER, Use, require
from modelconv.frozen import frozen
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Assign, Block, Call, Expr, If, Statement, Var

_CHECKED_RANKS: dict[object, str] = {(2, 3): "1d", (4,): "2d", (5,): "3d"}
_SIZE_ARITHMETIC = ("size", "len", "__getitem__", "select", "add", "sub", "mul", "eq", "format")
# How far before the call a layer's own statements can stand.
_REACH = 10


@frozen
class Preamble:
    statements: Block = ()
    # The class of batch norm that a check of the rank names.
    checked_class: str | None = None


def find(plan: Plan, use: Use, block: Block, index: int) -> Preamble:
    """The statements before `block[index]` that the layer of `use` makes needless."""
    call = walk.expressions(block[index])[0]
    before = block[max(index - _REACH, 0) : index]
    if isinstance(call, Call) and call.get("hx") and call.get("input") and call.get("params"):
        return Preamble(tuple(each for each in before if _checks_rnn(use, call, each)))
    if use.layer.name != "BatchNorm":
        return Preamble()
    found: list[Statement] = []
    checked = None
    for statement in reversed(before):
        checked = _CHECKED_RANKS.get(_allowed_ranks(statement, use.operands[0]))
        if checked or _is_bookkeeping(plan, use, statement, block[index:]):
            found.append(statement)
        if checked or statement not in found:
            break
    # Today's layer counts each batch that it trains on, so the code must have done so too.
    members = map(syntax.member_of, walk.all_expressions(tuple(found)))
    must_count = bool(use.layer["track_running_stats"]) and use.layer.training is not False
    require(list(members).count((use.owner.path, COUNTER)) == must_count)
    return Preamble(tuple(found), checked and f"BatchNorm{checked}")


def _refused_if(statement: Statement) -> Expr | None:
    match statement:
        case If(condition, [tree.Raise()], []):
            return condition
    return None


def _allowed_ranks(statement: Statement, tensor: Expr) -> tuple[object, ...]:
    """`(4,)` for `if x.dim() != 4: raise`."""
    condition = _refused_if(statement)
    tests = walk.children(condition) if syntax.calls(condition, "python::and") else (condition,)
    ranks = []
    for test in tests:
        found, rank = walk.children(test) if syntax.calls(test, "ne") else (None, None)
        if not syntax.calls(found, "dim") or found["self"] != tensor:
            return ()
        ranks.append(syntax.constant(rank))
    return tuple(ranks)


def _checks_rnn(use: Use, call: Call, statement: Statement) -> bool:
    """A check of the input's rank or width, or of the whole shape of a state."""
    condition = _refused_if(statement)
    if _allowed_ranks(statement, call["input"]) == (3,):
        return True
    if not syntax.calls(condition, "ne"):
        return False
    left, right = walk.children(condition)
    if syntax.calls(right, "size") and right["self"] == call["input"] and right.get("dim"):
        return syntax.constant(left) == use.layer["input_size"] and syntax.value(right, "dim") == -1
    if not (syntax.calls(left, "size") and isinstance(right, tree.MakeList)):
        return False
    return left["self"] in walk.subexpressions(call["hx"]) and len(right.items) == 3


def _is_bookkeeping(plan: Plan, use: Use, statement: Statement, later: Block) -> bool:
    if use.layer.training is not None:
        return use.layer.training and _counts(plan, use, (statement,))
    if not isinstance(statement, If) or statement.orelse:
        return False
    if syntax.member_of(statement.condition) != (use.owner.path, "training"):
        return False
    if walk.assignments(statement.body).keys() & walk.reads(later).keys():
        return False
    return _counts(plan, use, statement.body) or _checks_size(statement.body, use.operands[0])


def _counts(plan: Plan, use: Use, block: Block) -> bool:
    """`num_batches_tracked += 1`, in one of its spellings."""
    counter = (use.owner.path, COUNTER)
    match block:
        case [tree.Evaluate(step)] if syntax.calls(step, "add_"):
            pass
        case [Assign(total, step), tree.SetAttr(owner, name, stored)] if stored == total:
            return _counts(plan, use, (tree.SetAttr(owner, name, step),))
        case [tree.SetAttr(owner, name, step)] if syntax.calls(step, "add", "add_"):
            if (syntax.path_of(owner), name) != counter:
                return False
        case _:
            return False
    return syntax.member_of(step.get("self")) == counter and plan.adds_one(step)


def _checks_size(block: Block, tensor: Expr) -> bool:
    """The refusal to train on one value per channel: arithmetic on a size, and a raise."""
    if any(isinstance(found, tree.SetAttr | tree.Return) for found in walk.statements(block)):
        return False
    return all(
        expr == tensor
        or (isinstance(expr, Var | tree.Const) and not syntax.is_tensor(expr))
        or (syntax.calls(expr, *_SIZE_ARITHMETIC) and not syntax.is_tensor(expr))
        for expr in walk.all_expressions(block)
    )


def fix_momentum(plan: Plan) -> None:
    """Make a batch norm's momentum a literal. 1.0 set it to 0 outside training, to no effect."""
    plan.rewrite(lambda block: syntax.rebuild(block, _with_momentum))


def _with_momentum(done: list[Statement], statement: Statement) -> Block | None:
    if isinstance(statement, Assign) and syntax.calls(call := statement.value, "batch_norm"):
        names = {variable.name for variable in walk.variables(call["momentum"])}
        setters = [x for x in done[-_REACH:] if names & walk.assignments((x,)).keys()]
        if setters and (momentum := _momentum(setters[-1], call)):
            return (Assign(statement.target, call.giving(momentum=momentum)),)
    return None


def _momentum(statement: Statement, call: Call) -> Expr | None:
    match statement:
        case If(mode, [*_, Assign(name, tree.Const() as value)], [Assign(other, tree.Const())]):
            is_mode = mode == call["training"] and syntax.member_of(mode) is not None
            return value if is_mode and name == other == call["momentum"] else None
    return None
