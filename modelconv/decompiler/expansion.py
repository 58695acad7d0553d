"""Checks a rewrite of a method's structure, by expanding its result again and comparing.

A method is listed as its steps in order, with each operand as the step that gave it. So names,
copies and tuples leave no trace, and neither do the loops and calls that are expanded. Nothing is
computed, and nothing is taken from the rewrite that is checked.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable
from dataclasses import field
from typing import Any

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Node, Plan
from modelconv.frozen import changing
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Block, Expr, Function, Statement

# A file could nest its calls so that the steps multiply.
_MAX_STEPS = 1_000_000
_Scope = dict[str, Any]


def are_alike(
    plan: Plan,
    old: Function,
    new: Function,
    opened: Container[Node] = (),
    rolled: Container[str] = (),
    read_as: walk.Rewrite = lambda expr: expr,
) -> bool:
    """Whether both take the same steps, with the `forward` of the `opened` modules written out.

    `rolled` names the variables of the loops to unroll. `read_as` gives one form to expressions
    that the rewrite exchanges on purpose.
    """
    numbers: dict[Hashable, int] = {}
    try:
        first, second = (_Listing(plan, numbers, opened, rolled, read_as) for _ in range(2))
        return first.of(old) == second.of(new)
    except (OverflowError, RecursionError):
        return False


@changing
class _Listing:
    _plan: Plan
    _numbers: dict[Hashable, int]
    _opened: Container[Node]
    _rolled: Container[str]
    _read_as: walk.Rewrite
    _steps: list[int] = field(default_factory=list)
    # How many blocks are open that may run any number of times.
    _depth: int = 0

    def of(self, function: Function) -> list[int]:
        given = [
            (x.variable.type, x.default and self._value(x.default, {})) for x in function.parameters
        ]
        self._step("result", self._call(function, [self._step(*each) for each in given]))
        return self._steps

    def _number(self, *parts: object) -> int:
        return self._numbers.setdefault(_frozen(parts), len(self._numbers))

    def _step(self, *parts: object) -> int:
        if len(self._steps) > _MAX_STEPS:
            raise OverflowError
        self._steps.append(self._number(len(self._steps), *parts))
        return self._steps[-1]

    def _call(self, function: Function, operands: list[Any]) -> Any:
        scope = {x.variable.name: y for x, y in zip(function.parameters, operands, strict=False)}
        match function.body:
            case [*start, tree.Return(result)]:
                self._block(tuple(start), scope)
                return self._value(result, scope)
        self._block(function.body, scope)
        return None

    def _block(self, block: Block, scope: _Scope) -> None:
        for statement in block:
            if isinstance(statement, tree.For) and statement.target.name in self._rolled:
                self._unroll(statement, scope)
                continue
            if walk.blocks(statement):
                self._compound(statement, scope)
                continue
            value, *others = [self._value(expr, scope) for expr in walk.expressions(statement)]
            match statement:
                case tree.Assign():
                    scope[statement.target.name] = value
                case tree.Unpack(targets):
                    if not isinstance(value, tuple) or len(value) != len(targets):
                        whole = self._step("unpack", value, len(targets))
                        value = [self._number("item", whole, n) for n in range(len(targets))]
                    scope.update(zip((target.name for target in targets), value, strict=True))
                case tree.SetAttr(_, name) | tree.Raise(_, name):
                    self._step(type(statement), name, value, others)
                case tree.Return():
                    self._step("return", value)
            scope.pop(syntax.IGNORED, None)

    def _unroll(self, loop: tree.For, scope: _Scope) -> None:
        if (path := syntax.path_of(loop.count)) is not None:
            bounds: list[Any] = [len(self._plan.nodes[path].children)]
        else:
            bounds = list(map(syntax.constant, walk.children(loop.count) or [loop.count]))
        for index in range(*bounds):
            scope[loop.target.name] = repr(index)
            self._block(loop.body, scope)

    def _compound(self, statement: Statement, scope: _Scope) -> None:
        """List each block once. What they assign then stands for all that it may hold."""
        start = {name: scope.get(name) for name in walk.assigned((statement,))}
        is_loop = isinstance(statement, tree.For | tree.While)
        carried = [name for name, value in start.items() if is_loop and value is not None]
        start |= {name: self._step("carried", start[name]) for name in carried}
        head = self._value(walk.expressions(statement)[0], scope | start if is_loop else scope)
        own, ends = self._step(type(statement), head), []
        self._depth += 1
        for inner in walk.blocks(statement):
            scope |= start | {target.name: own for target in walk.targets(statement)}
            self._block(inner, scope)
            ends.append({name: scope.get(name) for name in start})
            self._step("end", [scope.get(name) for name in carried])
        self._depth -= 1
        scope |= {name: self._number(own, start[name], [x[name] for x in ends]) for name in start}

    def _value(self, expr: Expr, scope: _Scope) -> Any:
        """The number of a step, the text of a literal, or a tuple or a list of such values."""
        if type(expr := self._read_as(expr)) is tree.Var:
            return scope.get(expr.name)
        if type(expr) is tree.Const:
            return repr(expr.value)
        if isinstance(expr, tree.MethodCall) and (path := syntax.path_of(expr.owner)) is not None:
            return self._method(self._plan.nodes[path], expr, scope)
        operands = [self._value(child, scope) for child in walk.children(expr)]
        if type(expr) is tree.Call:
            if syntax.calls(expr, "append") and isinstance(items := operands[0], list):
                items.append(operands[1])
                return self._step("append", items) if self._depth else items
            given = bytes(map(bool, expr.operands))
            return self._step(expr.schema.name, expr.schema.overload, given, operands)
        if type(expr) is tree.MakeList:
            return operands
        if type(expr) is tree.MakeTuple and not expr.type.name:
            return tuple(operands)
        return self._step(syntax.shell(expr), operands)

    def _method(self, node: Node, call: tree.MethodCall, scope: _Scope) -> Any:
        operands = [self._value(operand, scope) for operand in call.operands]
        # How it differs from a plain call of the module's method.
        manner: list[object] = []
        if isinstance(call, syntax.Element):
            node = self._plan.nodes.get((*node.path, str(operands.pop())), node)
            manner += node.hooks
        if isinstance(call, syntax.LayerCall):
            manner += (*call.keywords, *node.methods)
        elif node in self._opened and call.name == "forward":
            return self._call(node.methods["forward"], operands)
        return self._step(node.path, call.name, manner, operands)


def _frozen(values: Iterable[Any]) -> Hashable:
    return type(values), *[_frozen(x) if isinstance(x, (list, tuple)) else x for x in values]
