"""The text of one method."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import assert_never

from modelconv.decompiler import syntax
from modelconv.decompiler.emit.arguments import conversions
from modelconv.decompiler.emit.expressions import SELF, Expressions
from modelconv.decompiler.emit.names import in_table, is_property
from modelconv.decompiler.simplify.branches import negation
from modelconv.decompiler.spelling import indexing, numbers, source, strings, values
from modelconv.decompiler.spelling.source import INDENT, Code, Level, lines
from modelconv.script.analysis.effects import must_run
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Assign, Block, Call, Expr, Function, Statement, Unpack, Var
from modelconv.script.ir.types import Kind
from modelconv.script.operators import build

_ASSERTION = "AssertionError: "
# Targets that leave less room than this on their line are wrapped.
_SHORT_CALLEE = 12


def method(name: str, function: Function, printer: Expressions) -> list[str]:
    parameters, prologue = [SELF], []
    for parameter in function.parameters:
        variable, default = parameter.variable, parameter.default
        text = f"{variable.name}: {printer.names.annotation(variable.type)}"
        if default is None:
            parameters.append(source.raw(text))
        elif _can_be_a_default(default, variable):
            parameters.append(source.join(f"{text} = ", printer.expr(default)))
        else:
            # None cannot stand in for the default of a parameter that may be None.
            may_be_none = variable.type.kind in (Kind.OPTIONAL, Kind.ANY)
            absent, annotated = ("...", text) if may_be_none else ("None", f"{text} | None")
            parameters.append(source.raw(f"{annotated} = {absent}"))
            prologue += [f"{INDENT * 2}if {variable.name} is {absent}:"]
            prologue += lines(3, f"{variable.name} = ", printer.expr(default))
    prologue += conversions(function, printer)
    printer.varying = numbers.varying(
        function,
        printer.node.methods.values() if printer.node else (),
        (x.variable.name for x in function.parameters),
    )
    header, body = _definition(name, parameters, function, printer, 1)
    if is_property(function.name) and not function.parameters:
        header.insert(0, f"{INDENT}@property")
    return [*header, *prologue, *body]


def free_function(name: str, function: Function, printer: Expressions) -> list[str]:
    """Only the model's own code calls it, so its arguments have their declared types."""
    parameters, defaults = [], syntax.plain_defaults(function)
    for variable in (parameter.variable for parameter in function.parameters):
        code = source.raw(f"{variable.name}: {printer.names.annotation(variable.type)}")
        default = defaults.get(variable.name)
        parameters.append(source.join(code, " = ", printer.expr(default)) if default else code)
    printer.varying = numbers.varying(function, (), printer.data.varying[function.name])
    header, body = _definition(name, parameters, function, printer, 0)
    return header + body


def _definition(
    name: str, parameters: list[Code], function: Function, printer: Expressions, depth: int
) -> tuple[list[str], list[str]]:
    returns = f" -> {printer.names.annotation(function.returns)}:"
    body = function.body
    match body[-1:]:
        case [tree.Return(tree.Const(None))] if function.returns.kind is Kind.NONE:
            body = body[:-1]
    header = lines(depth, "def ", source.call(name, *parameters), returns)
    return header, _Statements(printer, function).block(body, depth + 1)


def _can_be_a_default(default: Expr, variable: Var) -> bool:
    parts = list(walk.subexpressions(default))
    if any(isinstance(part, tree.TensorConstant) for part in parts):
        return False
    if variable.type.kind is Kind.OPTIONAL:
        return True
    return all(part.type.kind not in (Kind.LIST, Kind.DICT, Kind.DEVICE) for part in parts)


class _Statements:
    def __init__(self, printer: Expressions, function: Function) -> None:
        self._printer = printer
        self._returns_nothing = function.returns.kind is Kind.NONE
        self._body = function.body

    def block(self, block: Block, depth: int) -> list[str]:
        text: list[str] = []
        index = 0
        while index < len(block):
            pair = self._pair(block[index : index + 2], depth)
            text += pair or self._statement(block[index], depth)
            index += 2 if pair else 1
        return text or [f"{INDENT * depth}pass"]

    def _pair(self, pair: Block, depth: int) -> list[str] | None:
        """Two statements that Python writes as one."""
        expr = self._printer.expr
        match pair:
            case [
                Assign(target, tree.NewObject() as new),
                tree.Evaluate(tree.MethodCall(owner, "__init__", operands)),
            ] if owner == target and target.name not in {
                variable.name for operand in operands for variable in walk.variables(operand)
            }:
                name = self._printer.names.classes[new.type.name]
                return lines(depth, f"{target.name} = ", source.call(name, *map(expr, operands)))
            case [
                Unpack([output, state], syntax.LayerCall() as call),
                Unpack(parts, Var() as whole),
            ]:
                if whole == state and _is_only_unpacked(state, self._body):
                    return lines(depth, f"{output.name}, ({_targets(parts)}) = ", expr(call))
            case [Assign(items, tree.MakeList([]) | tree.MakeDict([])), tree.For() as loop]:
                if made := self._comprehension(items, loop):
                    return lines(depth, f"{items.name} = ", made)
        return None

    def _comprehension(self, items: Var, loop: tree.For) -> Code | None:
        """For a loop that does nothing but fill `items`, perhaps on a condition."""
        head, body = self._head(loop)
        clauses = [head]
        match body:
            case [tree.If(test, inner, [])]:
                clauses.append(source.join("if ", source.at_least(Level.OR, self._condition(test))))
                body = inner
        match body:
            case [tree.Evaluate(Call(_, [same, *rest]) as call)] if same == items:
                if rest == [loop.target] and not clauses[1:]:
                    return None  # `extend` says it
            case _:
                return None
        parts = [self._printer.expr(x) for x in rest if x]
        # A comprehension keeps its variables to itself, and `super()` does not work in one.
        everywhere, inside = walk.reads(self._body), walk.reads(loop.body)
        is_closed = all(everywhere[name] == inside[name] for name in walk.assignments(loop.body))
        has_super = any("super()" in code.text for code in (*parts, *clauses))
        if has_super or not is_closed or walk.reads((loop,))[items.name] > 1:
            return None
        if syntax.calls(call, "append"):
            return source.comprehension(parts[0], *clauses)
        # One of a dict takes the key first, and an assignment the value.
        is_keyed = syntax.calls(call, "_set_item") and items.type.kind is Kind.DICT
        if is_keyed and isinstance(rest[0], Var):
            return source.comprehension(
                source.join(parts[0], ": ", parts[1]), *clauses, brackets="{}"
            )
        return None

    def _head(self, loop: tree.For) -> tuple[Code, Block]:
        """`for ... in ...`, which unpacks each item if the body starts so, and the rest of that."""
        names, body = loop.target.name, loop.body
        match body:
            case [Unpack(targets, whole), *rest] if whole == loop.target:
                if not walk.reads(tuple(rest))[names]:
                    names, body = _targets(targets), tuple(rest)
        return source.join(f"for {names} in ", self._steps(loop.count)), body

    def _statement(self, statement: Statement, depth: int) -> Iterator[str]:
        printer = self._printer
        match statement:
            case Assign(target, Call() as call) if _updated(call) == target:
                yield from self._effect(call, depth)
            case Assign(target, Call() as call) if _counts_on(target, call):
                sign, step = syntax.form(call, "sign"), walk.children(call)[1]
                yield from lines(depth, f"{target.name} {sign}= ", printer.expr(step))
            case Assign(target, value):
                yield from lines(depth, f"{target.name} = ", printer.expr(value))
            case Unpack(targets, value):
                head = f"{_targets(targets)} = "
                if len(INDENT * depth + head) > source.WIDTH - _SHORT_CALLEE:
                    yield from source.opened(depth, (source.raw(x.name) for x in targets))
                    head = ") = "
                yield from _listed(depth, head, value, printer.operand(value))
            case tree.SetAttr():
                yield from self._set(statement, depth)
            case tree.Evaluate(Call() as call):
                yield from self._effect(call, depth)
            case tree.Evaluate(value):
                yield from lines(depth, "", printer.expr(value))
            case tree.If():
                yield from self._short_if(statement, depth) or self._if("if", statement, depth)
            case tree.For(
                target, count, [tree.Evaluate(Call(_, [Var() as items, item]) as call)]
            ) if syntax.calls(call, "append") and item == target:
                yield from lines(depth, "", source.call(f"{items.name}.extend", self._steps(count)))
            case tree.For():
                steps, body = self._head(statement)
                yield from lines(depth, "", steps, ":")
                yield from self.block(body, depth + 1)
            case tree.While(condition, body):
                yield from lines(depth, "while ", self._condition(condition), ":")
                yield from self.block(body, depth + 1)
            case tree.With(manager, name, body):
                yield from lines(
                    depth, "with ", printer.expr(manager), f" as {name.name}:" if name else ":"
                )
                yield from self.block(body, depth + 1)
            case tree.Raise(message, exception):
                if (asserted := _asserted(statement)) is not None:
                    exception = "AssertionError"
                texts = map(printer.expr, (message,) if asserted is None else asserted)
                yield from lines(depth, "raise ", source.call(exception or "RuntimeError", *texts))
            case tree.Return(word) if statement in syntax.JUMPS:
                yield f"{INDENT * depth}{syntax.constant(word)}"
            case tree.Return(tree.Const(None)) if self._returns_nothing:
                yield f"{INDENT * depth}return"
            case tree.Return(value):
                yield from _listed(depth, "return ", value, printer.expr(value))
            case _:
                assert_never(statement)

    def _effect(self, call: Call, depth: int) -> list[str]:
        printer = self._printer
        if (updated := _updated(call)) is not None:
            sign = syntax.form(call, "sign")
            return lines(depth, f"{updated.name} {sign} ", printer.expr(walk.children(call)[1]))
        if syntax.calls(call, "Delete"):
            return lines(depth, "del ", source.subscript(*map(printer.expr, walk.children(call))))
        if syntax.calls(call, "_set_item"):
            items, key, item = map(printer.expr, walk.children(call))
            return source.assignment(depth, source.subscript(items, key), item)
        if sides := indexing.assignment(call, printer):
            return lines(depth, *sides)
        return lines(depth, "", printer.expr(call))

    def _set(self, statement: tree.SetAttr, depth: int) -> list[str]:
        printer, name = self._printer, statement.name
        target, value = printer.member(statement.owner, name), printer.expr(statement.value)
        path = syntax.path_of(statement.owner)
        if path is not None and name in printer.plan.nodes[path].module.parameters:
            # nn.Module lets only a Parameter be assigned to one.
            target = in_table(printer.expr(statement.owner), "_parameters", name)
        return source.assignment(depth, target, value)

    def _steps(self, count: Expr) -> Code:
        """What a `for` goes over: a list, or a range with up to three bounds."""
        if count.type.kind in (Kind.MODULE, Kind.LIST):
            return self._printer.operand(count)
        return source.call("range", *map(self._printer.expr, syntax.parts(count)))

    def _condition(self, condition: Expr) -> Code:
        return self._printer.expr(values.tested(condition))

    def _short_if(self, statement: tree.If, depth: int) -> list[str] | None:
        """An `assert`, or an assignment of one value or the other that fits on a line."""
        expr = self._printer.expr
        match statement:
            # `python -O` skips the test of an `assert`.
            case tree.If(test, [tree.Raise() as failure], []) if not must_run(test):
                if (message := _asserted(failure)) is not None:
                    holds = self._condition(negation(test))
                    return source.assertion(depth, holds, *map(expr, message))
            case tree.If(test, [Assign() | Unpack() as yes], [Assign() | Unpack() as no]):
                left, right = (
                    x.target.name if isinstance(x, Assign) else _targets(x.targets)
                    for x in (yes, no)
                )
                code = source.conditional(expr(yes.value), self._condition(test), expr(no.value))
                text = lines(depth, f"{left} = ", code)
                return text if left == right and len(text) == 1 else None
        return None

    def _if(self, word: str, statement: tree.If, depth: int) -> Iterator[str]:
        yield from lines(depth, f"{word} ", self._condition(statement.condition), ":")
        known, assigned = self._printer.ascii, walk.assignments(statement.body)
        found = strings.found_ascii(statement.condition)
        self._printer.ascii = known | {x for x in found if x.name not in assigned}
        yield from self.block(statement.body, depth + 1)
        self._printer.ascii = known
        match statement.orelse:
            case [tree.If() as inner]:
                yield from self._if("elif", inner, depth)
            case [_, *_]:
                yield f"{INDENT * depth}else:"
                yield from self.block(statement.orelse, depth + 1)


def _listed(depth: int, head: str, value: Expr, code: Code) -> list[str]:
    """A statement whose tuple, if it fits on the line, needs no parentheses."""
    is_plain = isinstance(value, tree.MakeTuple) and not value.type.name and value.items[1:]
    bare = f"{INDENT * depth}{head}{code.text[1:-1]}"
    return [bare] if is_plain and len(bare) <= source.WIDTH else lines(depth, head, code)


def _asserted(failure: tree.Raise) -> tuple[Expr, ...] | None:
    """The message, if any, of the `assert` that the script compiler made this of."""
    match failure.exception, failure.message:
        case "", tree.Const(str(text)) if text.startswith(_ASSERTION):
            return (build.expression(text.removeprefix(_ASSERTION)),) * (text != _ASSERTION)
        case "", Call(_, [tree.Const(text), message]) if text == _ASSERTION and message:
            return (message,) if syntax.calls(failure.message, "add") else None
    return None


def _is_only_unpacked(variable: Var, body: Block) -> bool:
    """Whether each read of it takes apart what the statement before has unpacked."""
    unpackings = sum(
        isinstance(second, Unpack) and second.value == variable and variable in walk.targets(first)
        for first, second in pairwise(walk.statements(body))
    )
    return unpackings == walk.reads(body)[variable.name]


def _targets(targets: tuple[Var, ...]) -> str:
    names = ", ".join(target.name for target in targets)
    return f"({names},)" if len(targets) == 1 else names


def _updated(call: Call) -> Var | None:
    """The `x` of a call that can be written `x += y`."""
    if not syntax.updates(call):
        return None
    first = walk.children(call)[0]
    names = [argument.name for argument in call.schema.arguments[:2]]
    return first if isinstance(first, Var) and syntax.only_gives(call, *names) else None


def _counts_on(target: Var, call: Call) -> bool:
    """Whether this is `n = n + 1` on a number. `+=` would change a tensor or a list."""
    is_number = target.type.kind in (Kind.INT, Kind.FLOAT)
    return is_number and syntax.calls(call, "add", "sub", "mul") and call.operands[0] == target
