"""Makes lists, dicts and tuples where a person would, and takes a tuple apart only once."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.decompiler.polish.nesting import nest
from modelconv.decompiler.simplify.folding import uncast
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Assign, Block, Expr, Function, If, Statement, Unpack, Var
from modelconv.script.ir.types import Kind


def tidy(function: Function, effects: Effects) -> Function:
    containers = _Containers(walk.reads(function.body), syntax.definitions(function))
    body = containers.made_late(function.body)
    for step in (_filled_at_once, containers.unpacked_in_branches, containers.taken_whole):
        body = syntax.rebuild(body, step)
    is_same = walk.are_same(body, function.body)
    return function if is_same else nest(function.having(body), effects)


class _Containers:
    def __init__(self, uses: Counter[str], counts: Counter[str]) -> None:
        self._uses, self._counts = uses, counts

    def made_late(self, block: Block) -> Block:
        """Each empty list or dict just before the first statement that reads it."""
        done: list[Statement] = []
        waiting: dict[str, Statement] = {}
        for statement in block:
            match statement := walk.map_blocks(statement, self.made_late):
                case Assign(Var(name), tree.MakeList([]) | tree.MakeDict([])) if (
                    self._counts[name] == 1
                ):
                    waiting[name] = statement
                    continue
            read = walk.reads((statement,)) if waiting else ()
            done += [waiting.pop(name) for name in read if name in waiting]
            done.append(statement)
        return (*waiting.values(), *done)

    def unpacked_in_branches(self, done: list[Statement], last: Statement) -> Block | None:
        """`a, b = x, y` in each branch, for a tuple that is only there to leave an `if`."""
        match done[-1:], last:
            case [If() as choice], Unpack(targets, Var(name)) if self._uses[name] == 1:
                if found := _unpacking((choice,), name, targets):
                    done.pop()
                    return found
        return None

    def taken_whole(self, done: list[Statement], last: Statement) -> Block | None:
        """`list(pair)`, where the compiler took the tuple apart to make a list of it."""
        if not done or not isinstance(taken := done[-1], Unpack) or isinstance(last, tree.While):
            return None
        targets, whole = taken.targets, taken.value
        is_named = isinstance(whole, Var) or syntax.member_of(whole)
        is_once = all(self._uses[x.name] == self._counts[x.name] == 1 for x in targets)
        # A method might assign to the member meanwhile.
        parts = (x for each in walk.expressions(last) for x in walk.operations(each))
        if not (whole.type.kind is Kind.TUPLE and is_named and is_once) or tree.MethodCall in map(
            type, parts
        ):
            return None

        def listed(expr: Expr) -> Expr:
            is_all = isinstance(expr, tree.MakeList) and tuple(map(uncast, expr.items)) == targets
            return syntax.make_call("python::list", expr.type, of=whole) if is_all else expr

        if (new := walk.map_expressions(last, lambda x: walk.rewrite(x, listed))) is last:
            return None
        done.pop()
        return (new,)


def _unpacking(block: Block, name: str, targets: tuple[Var, ...]) -> Block | None:
    """The block with the targets in the place of the variable that it ends by assigning."""
    match block[-1:]:
        case [Assign(target, value)] if target.name == name:
            return (*block[:-1], Unpack(targets, value))
        case [If(condition, body, orelse)]:
            yes, no = (_unpacking(x, name, targets) for x in (body, orelse))
            return (*block[:-1], If(condition, yes, no)) if yes and no else None
    return block if syntax.leaves(block) else None


def _filled_at_once(done: list[Statement], last: Statement) -> Block | None:
    """`[a, b]`, for a list or a dict that the next statements fill."""
    match done[-1:], last:
        case [Assign(target, made)], tree.Evaluate(tree.Call(_, [Var() as filled, *rest]) as call):
            parts = tuple(filter(None, rest))
            read = {x.name for part in parts for x in walk.variables(part)}
            if filled.name != target.name or target.name in read:
                return None
            if isinstance(made, tree.MakeList) and syntax.calls(call, "append"):
                made = replace(made, items=made.items + parts)
            elif isinstance(made, tree.MakeDict) and syntax.calls(call, "_set_item"):
                made = replace(made, keys=made.keys + parts[:1], values=made.values + parts[1:])
            else:
                return None
            done.pop()
            return (Assign(target, made),)
    return None
