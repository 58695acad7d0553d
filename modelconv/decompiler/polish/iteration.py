"""Gives loops their heads back. The script compiler kept only counts, and flags to go on."""

from __future__ import annotations

from dataclasses import replace
from itertools import takewhile

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.decompiler.simplify.branches import are_identical, negation
from modelconv.script.analysis.effects import Effect
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Assign, Block, Call, Const, Expr, For, Function, Statement, Var
from modelconv.script.operators import build

_ZERO, _ONE, _TRUE = map(build.expression, (0, 1, True))


def restore(function: Function, effects: Effects) -> Function:
    if not any(isinstance(x, For | tree.While) for x in walk.statements(function.body)):
        return function
    return replace(function, body=syntax.rebuild(function.body, _Loops(function, effects).add))


class _Loops:
    def __init__(self, function: Function, effects: Effects) -> None:
        self._effects, self._body = effects, function.body
        self._parameters = {x.variable for x in function.parameters}
        self._uses, self._counts = walk.reads(function.body), syntax.definitions(function)

    def add(self, done: list[Statement], loop: Statement) -> Block | None:
        match done[-1:], loop:
            case _, For(_, Call() as count):
                found = self._over_range(loop, count) or self._over_items(loop, count)
                return (found,) if found else None
            case [Assign(flag, first)], tree.While(tested, [*start, end]) if flag == tested:
                body, counts = tuple(start), (self._uses[flag.name], self._counts[flag.name])
                match end:
                    case Assign(again, last) if again == flag and counts == (1, 2):
                        ended = tree.While(flag, (*body, _unless(last)))
                    case tree.If(stops, [syntax.BREAK], []) if counts == (1, 1):
                        last, ended = negation(stops), loop
                    case _:
                        return None
                if syntax.CONTINUE in walk.statements(body):
                    return None
                if found := self._without_flag(done[:-1], first, body, last):
                    done.pop()
                return (found or ended,)
        return None

    def _over_range(self, loop: For, count: Call) -> Statement | None:
        if not syntax.calls(count, "__range_length"):
            return None
        start, stop, step = walk.children(count)
        bounds = build.make_tuple(*[start, stop, step][: 2 if step == _ONE else 3])
        index = build.today("__derive_index", loop.target, start, step)
        if not all(isinstance(x, Var | Const) for x in (start, step)):
            return None
        return self._with_item(loop, index, stop if (start, step) == (_ZERO, _ONE) else bounds)

    def _over_items(self, loop: For, count: Call) -> Statement | None:
        items = count.operands[0] if syntax.calls(count, "len") else None
        if not items or items.type.kind is not types.Kind.LIST:
            return None
        if not (isinstance(items, Var) or syntax.member_of(items)) or self._may_change(items, loop):
            return None
        return self._with_item(loop, build.today("__getitem__", items, loop.target), items)

    def _may_change(self, items: Expr, loop: For) -> bool:
        """Whether the loop may write to the list, under any name."""
        made = {
            x.target
            for x in walk.statements(self._body)
            if isinstance(x, Assign)
            and isinstance(x.value, tree.MakeList)
            and self._counts[x.target.name] == 1
        }
        # Another variable can be a list that is made here only by way of a copy or a container.
        is_own = items in made or items in self._parameters or bool(syntax.member_of(items))
        for expr in walk.all_expressions(loop.body):
            written = (
                [x for x in expr.written if x.type == items.type] if isinstance(expr, Call) else []
            )
            if any(x == items or x not in made or not is_own for x in written):
                return True
            if isinstance(expr, tree.MethodCall) and _may_write(expr):
                return True
        return bool(syntax.member_of(items)) and self._effects.of(items) is not Effect.NONE

    def _with_item(self, loop: For, item: Expr, steps: Expr) -> Statement | None:
        """The loop over `steps`, if it needs its counter only to get `item`."""
        if any(x.name in walk.assignments(loop.body) for x in walk.variables(item)):
            return None
        target, body = self._effects.plan.temporary(item.type), loop.body
        match body[:1]:
            case [Assign(named, value)] if value == item and self._counts[named.name] == 1:
                target, body = named, body[1:]
        body = walk.rewrite_block(body, lambda x: target if x == item else x)
        return None if walk.reads(body)[loop.target.name] else For(target, steps, body)

    def _without_flag(
        self, before: list[Statement], first: Expr, body: Block, last: Expr
    ) -> Statement | None:
        """`first` is the flag before the loop, and `last` after each round."""
        ways: list[tuple[Expr, Block]] = [(last, ())]
        if syntax.calls(last, "__and__", "python::and") and last.type == types.BOOL:
            test, goes_on = walk.children(last)
            if isinstance(goes_on, Var | Const) and not self._effects.writes(test):
                ways.append((test, (_unless(goes_on),)))
        entry, copies = _copies(before), _copies(body)
        carried = {x.name: Var(name, x.type) for name, x in copies.items() if isinstance(x, Var)}
        for test, ending in ways:
            head = syntax.substitute(tree.Evaluate(test), carried)
            condition = walk.expressions(head)[0]
            if counted := self._counted(entry, first, body, condition):
                return replace(counted, body=counted.body + ending)
            if are_identical(*(syntax.substitute(x, entry) for x in (head, tree.Evaluate(first)))):
                return tree.While(condition, body + ending)
        return tree.While(first, (*body, _unless(last))) if first == _TRUE else None

    def _counted(self, entry: dict[str, Expr], first: Expr, body: Block, test: Expr) -> For | None:
        """`for i in range(n)`, for a loop that counts `i` up from 0 while it is below `n`."""
        counter, count = walk.children(test) if syntax.calls(test, "lt") else (None, _ZERO)
        if not isinstance(counter, Var) or counter.type != types.INT or count.type != types.INT:
            return None
        limit = syntax.constant(count)
        starts = first == build.today("gt", count, 0) or (
            first == _TRUE and isinstance(limit, int) and limit > 0
        )
        changing = walk.assignments(body).keys() & {x.name for x in walk.variables(count)}
        is_fixed = not changing and self._effects.of(count) is Effect.NONE
        if not (
            starts
            and is_fixed
            and entry.get(counter.name) == _ZERO
            and self._counts[counter.name] == 2
        ):
            return None
        values = {x.target: x.value for x in body if isinstance(x, Assign)}
        step = values.get(counter, _ZERO)
        if isinstance(step, Var) and self._counts[step.name] == 1:
            step = values.get(step, step)
        if step != build.today("add", counter, 1):
            return None
        at = next(n for n, x in enumerate(body) if counter in walk.targets(x))
        reads_here = walk.reads(body[: at + 1])[counter.name] + (values[counter] == step)
        is_local = reads_here == self._uses[counter.name]
        return For(counter, count, body[:at] + body[at + 1 :]) if is_local else None


def _may_write(call: tree.MethodCall) -> bool:
    return call.writes if isinstance(call, tree.FunctionCall) else type(call) is tree.MethodCall


def _unless(goes_on: Expr) -> Statement:
    return tree.If(negation(goes_on), (syntax.BREAK,), ())


def _copies(block: Block | list[Statement]) -> dict[str, Expr]:
    """The variables that end up as a literal or as another variable, by its last statements."""
    found: dict[str, Expr] = {}
    later: set[str] = set()
    for statement in takewhile(lambda x: isinstance(x, Assign), reversed(block)):
        (target,), (value,) = walk.targets(statement), walk.expressions(statement)
        is_kept = isinstance(value, Const) or (isinstance(value, Var) and value.name not in later)
        if is_kept and target.name not in later:
            found[target.name] = value
        later.add(target.name)
    return found
