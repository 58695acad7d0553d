"""Gives loops their heads back. The script compiler kept only counts, and flags to go on."""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import takewhile

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.decompiler.identifiers import stem
from modelconv.decompiler.simplify.branches import are_identical, negation
from modelconv.script.analysis.effects import Effect
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Assign, Block, Call, Const, Expr, For, Function, Statement, Var
from modelconv.script.operators import build

_ZERO, _ONE, _TRUE = map(build.expression, (0, 1, True))
_PLURAL = re.compile(r"([a-z_]+(?:[^aesiu_]|[^chisx]e))s")


def restore(function: Function, effects: Effects) -> Function:
    if not any(isinstance(x, For | tree.While) for x in walk.statements(function.body)):
        return function
    return function.having(syntax.rebuild(function.body, _Loops(function, effects).add))


class _Loops:
    def __init__(self, function: Function, effects: Effects) -> None:
        self._effects, self._body = effects, function.body
        self._parameters = {x.variable for x in function.parameters}
        self._uses, self._counts = walk.reads(function.body), syntax.definitions(function)

    def add(self, done: list[Statement], loop: Statement) -> Block | None:
        match done[-1:], loop:
            case _, For(_, count) if count.type == types.INT:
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

    def _over_range(self, loop: For, count: Expr) -> Statement | None:
        if not syntax.calls(count, "__range_length"):
            return None
        start, stop, step = walk.children(count)
        bounds = build.make_tuple(*[start, stop, step][: 2 if step == _ONE else 3])
        index = build.today("__derive_index", loop.target, start, step)
        if any(self._effects.of(x) is not Effect.NONE for x in (start, step)):
            return None
        return self._with_item(loop, index, stop if (start, step) == (_ZERO, _ONE) else bounds)

    def _over_items(self, loop: For, count: Expr) -> Statement | None:
        """Over one list, or with `zip` and `enumerate`, whose length the compiler took first."""
        lists = _measured(count, loop)
        if not lists or any(self._may_change(items, loop) for items in lists):
            return None
        reads = [build.today("__getitem__", items, loop.target) for items in lists]
        if not lists[1:] and (found := self._with_item(loop, reads[0], lists[0])):
            return found
        if not set(reads) <= set(walk.all_expressions(loop.body)):
            return None
        if any(
            x.name in walk.assignments(loop.body) for x in walk.variables(build.make_tuple(*lists))
        ):
            return None
        targets, body = [], loop.body
        for item in reads:
            target, body = self._naming(item, body)
            targets.append(target)
        steps = {f"items{n}": items for n, items in enumerate(lists)}
        if is_counted := bool(walk.reads(body)[loop.target.name]):
            targets.insert(0, loop.target)
        if is_counted and lists[1:]:
            return None
        each = self._effects.plan.temporary(types.tuple_of(*(x.type for x in targets)))
        name = "python::enumerate" if is_counted else "python::zip"
        call = syntax.make_call(name, types.list_of(each.type), **steps)
        return For(each, call, (tree.Unpack(tuple(targets), each), *body))

    def _may_change(self, items: Expr, loop: For) -> bool:
        """Whether the loop may write to the list, under any name."""
        if isinstance(items, tree.MakeList):
            return self._effects.of(items) is not Effect.NONE
        is_member = bool(syntax.member_of(items))
        if not (isinstance(items, Var) or (is_member and self._effects.of(items) is Effect.NONE)):
            return True
        if self._is_unshared(items):
            return False
        made = _made_here(self._body)
        # Another variable can be a list that is made here only by way of a copy or a container.
        is_own = items in made or items in self._parameters or is_member
        for expr in walk.all_expressions(loop.body):
            written = (
                [x for x in expr.written if x.type == items.type] if isinstance(expr, Call) else []
            )
            if any(x == items or x not in made or not is_own for x in written):
                return True
            if _may_write(expr) and self._is_written_by_some(items.type):
                return True
        return False

    def _is_unshared(self, items: Expr) -> bool:
        """Whether it is a new list that is only measured and indexed."""
        if not isinstance(items, Var) or self._counts[items.name] != 1:
            return False
        made = (
            x for x in walk.statements(self._body) if isinstance(x, Assign) and x.target == items
        )
        looks = [
            x.operands[0] for x in walk.calls(self._body) if syntax.calls(x, "len", "__getitem__")
        ]
        is_new = any(syntax.calls(x.value, *syntax.NEW_LISTS) for x in made)
        return is_new and looks.count(items) == self._uses[items.name]

    def _is_written_by_some(self, kind: types.Type) -> bool:
        """Whether any function writes to a list of this type that it has not made itself."""
        return any(
            x.type == kind and x not in _made_here(function.body)
            for function in self._effects.plan.functions()
            for call in walk.calls(function.body)
            for x in call.written
        )

    def _naming(self, item: Expr, body: Block) -> tuple[Var, Block]:
        """A variable for the item, and the body that reads that instead."""
        target = self._effects.plan.temporary(item.type, _singular(walk.children(item)[0]))
        for index, statement in enumerate(body):
            match statement:
                case Assign(named, value) if value == item and self._counts[named.name] == 1:
                    target, body = named, body[:index] + body[index + 1 :]
                    break
        return target, walk.rewrite_block(body, lambda x: target if x == item else x)

    def _with_item(self, loop: For, item: Expr, steps: Expr) -> Statement | None:
        """The loop over `steps`, if it needs its counter only to get `item`."""
        if any(x.name in walk.assignments(loop.body) for x in walk.variables(item)):
            return None
        target, body = self._naming(item, loop.body)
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


def _singular(items: Expr) -> str:
    name = stem(items.name) if isinstance(items, Var | tree.GetAttr) else ""
    found = _PLURAL.fullmatch(name)
    return found[1] if found else "_"


def _may_write(call: Expr) -> bool:
    return call.writes if isinstance(call, tree.FunctionCall) else type(call) is tree.MethodCall


def _measured(count: Expr, loop: For) -> list[Expr]:
    """The lists of whose lengths `count` is the least."""
    if isinstance(count, Const):
        read = (walk.children(x) for x in walk.calls(loop.body) if syntax.calls(x, "__getitem__"))
        listed = (x for x, index in read if index == loop.target and isinstance(x, tree.MakeList))
        return [x for x in dict.fromkeys(listed) if len(x.items) == count.value]
    is_least = syntax.calls(count, "prim::min") and len(walk.children(count)) == 1
    lengths = syntax.items(walk.children(count)[0]) if is_least else (count,)
    lists = [walk.children(x)[0] for x in lengths if syntax.calls(x, "len")]
    are_lists = len(lists) == len(lengths) and all(x.type.kind is types.Kind.LIST for x in lists)
    return list(dict.fromkeys(lists)) if are_lists else []


def _made_here(body: Block) -> set[Expr]:
    """The variables that only ever hold a list that the function itself writes out."""
    counts, found = walk.assignments(body), walk.statements(body)
    return {
        x.target
        for x in found
        if isinstance(x, Assign)
        and isinstance(x.value, tree.MakeList)
        and counts[x.target.name] == 1
    }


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
