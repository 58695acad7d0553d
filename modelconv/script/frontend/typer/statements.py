"""Typing a function, statement by statement."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from contextlib import suppress

from modelconv.script.frontend.parser import spelled, unparse
from modelconv.script.frontend.typer import awaits, loops, operations
from modelconv.script.frontend.typer.context import Context, Given, Untypable
from modelconv.script.frontend.typer.expressions import Expressions, in_order
from modelconv.script.frontend.typer.naming import SavedNames, assigned
from modelconv.script.frontend.typer.operations import operate
from modelconv.script.frontend.typer.scope import (
    AtomLists,
    Deferred,
    Inlinable,
    ListsAreWritten,
    Scope,
    always_returns,
    holds_list,
)
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Const, Expr, Function, Parameter, Var
from modelconv.script.ir.types import Kind, Type
from modelconv.script.operators import build
from modelconv.script.operators.overloads import fits

_CONDITION = "the condition"  # a binding that no source name can equal
_RESULT = "the result"


def type_function(
    definition: ast.FunctionDef, context: Context, owner: Type | None, last: Expr | None = None
) -> Function:
    """A method of `owner`, or a helper. `last` stands in for its last parameter."""
    return _typed(context, owner, lambda typer: typer.function(definition, last))[0]


def type_free_function(
    definition: ast.FunctionDef, context: Context, given: Given
) -> tuple[Function, bool]:
    """The function, and whether it may write to a list that it is given."""
    function, lists = _typed(context, None, lambda typer: typer.function(definition, None, given))
    return function, lists is AtomLists.NONE


def _typed(
    context: Context, owner: Type | None, run: Callable[[_Typer], Function]
) -> tuple[Function, AtomLists]:
    for atom_lists in (AtomLists.ALL, AtomLists.NOT_EMPTY):
        with suppress(ListsAreWritten):
            return run(_Typer(Scope(context, owner, atom_lists))), atom_lists
    return run(_Typer(Scope(context, owner, AtomLists.NONE))), AtomLists.NONE


def type_constant(node: ast.expr, context: Context) -> Expr:
    """A value that a class declares, which takes no statement to compute."""
    scope = Scope(context, None, AtomLists.ALL)
    value = _Typer(scope).expressions.value(node)
    if scope.statements or any(isinstance(x, tree.Call) for x in walk.subexpressions(value)):
        raise Untypable(unparse(node)[:80], "it is no constant")
    return value


class _Typer:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.context = scope.context
        # None where a `return` may not stand: in a loop, or early in an inlined function.
        self._returns: Type | None = None
        self._drops_result = False

    @property
    def expressions(self) -> Expressions:
        return Expressions(self.scope, self._inline)

    def function(
        self, definition: ast.FunctionDef, last: Expr | None, given: Given = ()
    ) -> Function:
        scope, declared = self.scope, list(definition.args.args)
        scope.wish = SavedNames(definition).wish
        defaults = [None] * (len(declared) - len(definition.args.defaults)) + [
            self.expressions.value(node) for node in definition.args.defaults
        ]
        if scope.statements or (scope.owner and len(declared) < 1 + bool(last)):
            raise Untypable(definition.name, "its parameters are not a method's")
        if last:
            scope.bindings[declared.pop().arg] = last
        if scope.owner:
            scope.bindings[declared.pop(0).arg] = tree.Self(scope.owner)
            defaults.pop(0)
        parameters: list[Parameter] = []
        for index, (argument, default) in enumerate(zip(declared, defaults, strict=False)):
            kind = given[index] if given else self.context.declared(argument)
            if isinstance(kind, Const):
                scope.bindings[argument.arg] = kind
                continue
            # Every call of a free function gives all operands, so its defaults are only for show.
            is_shown = isinstance(default, Const) and scope.is_present(default, kind)
            if given and default and not (is_shown and fits(default, kind)):
                default, parameters = None, [Parameter(x.variable) for x in parameters]
            # 1.0.0 can repeat `self`, and Python output would mangle a leading `__`.
            variable = scope.variable(kind, spelled(argument.arg).lstrip("_") or "argument")
            scope.bindings[argument.arg] = variable
            scope.parameters.add(variable)
            fitted = default and scope.fit(default, kind, f"the default of {variable.name}")
            parameters.append(Parameter(variable, fitted))
        returns = self.context.annotation(definition.returns) if definition.returns else types.NONE
        if returns == types.tuple_of() and not _returns_a_value(definition):
            returns = types.NONE  # how 1.0 spelled it
        # TorchScript ignored its result, which in Python would swallow an exception.
        self._drops_result = definition.name == "__exit__"
        returns = types.NONE if self._drops_result else returns
        self._returns = returns
        self.block(definition.body)
        if not always_returns(scope.statements):
            if returns.kind not in (Kind.NONE, Kind.OPTIONAL):
                raise Untypable(definition.name, f"it can end without its result, {returns}")
            scope.emit(tree.Return(scope.fit(build.expression(None), returns, "the result")))
        return Function(definition.name, tuple(parameters), returns, tuple(scope.statements))

    def block(self, nodes: Sequence[ast.stmt]) -> None:
        for node in awaits.delayed(nodes, self.context):
            if always_returns(self.scope.statements):
                return
            if not self.scope.inlining:
                self.scope.line = node.lineno
            self.context.count_statement()
            try:
                self._statement(node)
            except Untypable as error:
                error.line = error.line or self.scope.line
                raise

    def _statement(self, node: ast.stmt) -> None:
        scope, expressions = self.scope, self.expressions
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Expr(value):
                expressions.atom(value)
            case ast.Assign([ast.Name(name)], value):
                found = expressions.value_or_function(value)
                if isinstance(found, Function):
                    raise Untypable(found.name, "a helper is no value")
                if not isinstance(found, Deferred):
                    found = scope.named(found, scope.wish(name))
                scope.bindings[name] = found
            case ast.Assign([target], value):
                self._assign(target, expressions.value(value))
            case ast.AnnAssign(target, kind, ast.expr() as value):
                if (wanted := self.context.annotation(kind)) == types.ANY_MODULE:
                    return self._statement(ast.Assign([target], value))
                self._assign(target, operations.annotate(scope, expressions.value(value), wanted))
            case ast.AugAssign(target, sign, value):
                left, right = expressions.atom(target), expressions.atom(value)
                if left.type.kind in (Kind.TENSOR, Kind.LIST):
                    scope.atom(operate(scope, f"{operations.SIGNS[type(sign)]}_", left, right))
                else:
                    self._assign(target, operations.binary(scope, sign, left, right))
            case ast.If(test, body, orelse):
                condition = expressions.condition(test)
                scope.choose(condition, lambda: self.block(body), lambda: self.block(orelse))
            case ast.For(ast.Name(name), source, body):
                self._for(name, source, body)
            case ast.While(test, body):
                self._while(test, body)
            case ast.With([item], body):
                self._with(item, body)
            case ast.FunctionDef(name):
                scope.bindings[name] = Inlinable(node, scope.bindings)
            case ast.Raise(ast.Call(_, [message])):
                scope.emit(tree.Raise(expressions.atom(message)))
            case ast.Return(value) if self._returns:
                result = expressions.atom(value) if value else build.expression(None)
                result = build.expression(None) if self._drops_result else result
                scope.emit(tree.Return(scope.fit(result, self._returns, "the result")))
            case _:
                raise Untypable(unparse(node).split("\n")[0][:80], "saved code has no such form")

    def _assign(self, target: ast.expr, value: Expr) -> None:
        scope = self.scope
        match target:
            case ast.Name(name):
                scope.bindings[name] = scope.named(value, scope.wish(name))
            case ast.Tuple(targets):
                for part, item in zip(targets, self._unpack(value, targets), strict=True):
                    self._assign(part, item)
            case ast.Attribute(holder, name):
                value, name = scope.atom(value), spelled(name)
                owner = self.expressions.owner(holder, name)
                if holds_list(value):
                    scope.list_is_written()
                wanted = self.context.assign_member(owner.type, name, value.type)
                scope.emit(tree.SetAttr(owner, name, scope.fit(value, wanted, name)))
            case ast.Subscript(holder, index):
                value, owner = scope.atom(value), self.expressions.atom(holder)
                if owner.type.kind is not Kind.TENSOR:
                    scope.atom(
                        operate(scope, "_set_item", owner, self.expressions.atom(index), value)
                    )
                    return
                indices = self.expressions.indices(index)
                if any(isinstance(x, Var) and x.type.kind is Kind.TENSOR for x in indices):
                    raise Untypable("assignment through a tensor index", "use index_put_")
                view = scope.atom(operations.subscript(scope, owner, indices))
                name = "copy_" if value.type.kind is Kind.TENSOR else "fill_"
                scope.atom(operate(scope, name, view, value))
            case _:
                raise Untypable(unparse(target)[:80], "it cannot be assigned to")

    def _unpack(self, value: Expr, targets: list[ast.expr]) -> Sequence[Expr]:
        kinds = value.type.args
        if isinstance(value, tree.MakeList):
            kinds *= len(value.items)
        elif value.type.kind is Kind.LIST:
            kinds *= len(targets)
        if value.type.kind not in (Kind.LIST, Kind.TUPLE) or len(kinds) != len(targets):
            raise Untypable("an assignment", f"{value.type} has not {len(targets)} items")
        if isinstance(value, tree.MakeList | tree.MakeTuple):
            return value.items
        wishes = [self.scope.wish(x.id) if isinstance(x, ast.Name) else "" for x in targets]
        variables = tuple(map(self.scope.variable, kinds, wishes))
        self.scope.emit(tree.Unpack(variables, value, self.scope.line))
        return variables

    def _for(self, name: str, source: ast.expr, body: list[ast.stmt]) -> None:
        scope, start, listed = self.scope, None, None
        match source:
            case ast.Call(ast.Name("range"), [end], []):
                count = self.expressions.atom(end)
            case ast.Call(ast.Name("range"), [first, end], []):
                start = self.expressions.atom(first)
                count = scope.atom(operate(scope, "sub", self.expressions.atom(end), start))
            case _:
                listed = self.expressions.atom(source)
                count = scope.atom(operate(scope, "len", listed))
        count = scope.fit(count, types.INT, "the length of a loop")
        counter = scope.variable(types.INT, "index" if start or listed else spelled(name))

        def iteration() -> None:
            value: Expr = counter
            if start:
                value = operate(scope, "add", counter, start)
            elif listed:
                value = operations.subscript(scope, listed, [counter])
            scope.bindings[name] = scope.named(value, spelled(name))
            self.block(body)

        scope.emit(tree.For(counter, count, self._loop({name, *assigned(body)}, iteration)))

    def _with(self, item: ast.withitem, body: list[ast.stmt]) -> None:
        scope, manager = self.scope, self.expressions.atom(item.context_expr)
        if manager.type.kind is not Kind.CLASS:
            raise Untypable("with", f"{manager.type} cannot be entered")
        enter, leave = (self.context.method(manager.type, x) for x in ("__enter__", "__exit__"))
        if not isinstance(enter, Function) or not isinstance(leave, Function):
            raise Untypable("with", "its methods take or give a module")
        if manager.type.name.endswith("autocast_mode.autocast") and _may_autocast(scope, manager):
            self.context.warn("autocast: its block may run in the precision of its operands")
        target = scope.variable(enter.returns) if item.optional_vars else None
        outer, scope.statements = (scope.statements, self._returns), []
        self._returns = None
        if item.optional_vars and target:
            self._assign(item.optional_vars, target)
        self.block(body)
        inner, (scope.statements, self._returns) = scope.statements, outer
        scope.emit(tree.With(manager, target, tuple(inner)))

    def _while(self, test: ast.expr, body: list[ast.stmt]) -> None:
        scope = self.scope
        key = f"{_CONDITION} {id(test)}"

        def iteration() -> None:
            self.block(body)
            scope.bindings[key] = self.expressions.condition(test)

        scope.bindings[key] = self.expressions.condition(test)
        block = self._loop({key, *assigned(body)}, iteration)
        condition = scope.bindings.pop(key)
        assert isinstance(condition, Var)
        scope.emit(tree.While(condition, block))

    def _loop(self, changing: set[str], iteration: Callable[[], None]) -> tree.Block:
        """The body of a loop, after giving a variable to each value that it carries round."""
        scope, returns = self.scope, self._returns
        initial = {
            name: value
            for name in sorted(changing)
            if (value := scope.bindings.get(name)) and not isinstance(value, Deferred)
        }
        carried = {name: scope.variable(x.type, scope.wish(name)) for name, x in initial.items()}
        self._returns = None
        while True:
            scope.bindings.update(carried)
            with scope.branch() as body:
                iteration()
            final = {name: loops.carried_value(name, body.bindings.get(name)) for name in carried}
            wider = {name: loops.widened(carried[name], final[name]) for name in carried}
            if wider == carried:
                break
            carried = wider
        self._returns = returns
        for name, variable in carried.items():
            scope.emit(tree.Assign(variable, scope.fit(initial[name], variable.type, name)))
        changed = [name for name in carried if final[name] != carried[name]]
        values = [scope.fit(final[name], carried[name].type, name) for name in changed]
        return (*body.statements, *loops.at_once([carried[name] for name in changed], values))

    def _inline(self, function: Inlinable, operands: list[Expr], keywords: dict[str, Expr]) -> Expr:
        scope, definition = self.scope, function.definition
        if definition in self.scope.inlining:
            raise Untypable(definition.name, "it calls itself")
        declared = definition.args.args
        names = [argument.arg for argument in declared]
        defaults = map(self.expressions.atom, definition.args.defaults)
        named = dict(
            zip(names[len(names) - len(definition.args.defaults) :], defaults, strict=True)
        )
        bindings = function.captured.new_child()
        given = in_order(definition.name, names, operands, named | keywords)
        given = [
            operations.annotate(scope, x, self.context.declared(name)) if name.annotation else x
            for name, x in zip(declared, given, strict=True)
        ]
        if call := self.context.call(definition, given):
            if call.writes and any(map(holds_list, given)):
                scope.list_is_written()
            return call
        for argument, operand in zip(declared, given, strict=True):
            bindings[argument.arg] = scope.named(operand, spelled(argument.arg))
        outer = scope.bindings, self._returns, scope.wish
        scope.bindings, self._returns, scope.wish = bindings, None, SavedNames(definition).wish
        self.scope.inlining.append(definition)
        *body, last = awaits.delayed(definition.body, self.context)
        result: Expr = Const(None, types.NONE)
        if definition.returns and any(map(_returns_early, (*body, last))):
            self._until_return([*body, last], self.context.annotation(definition.returns))
            result = self.expressions.value(ast.Name(_RESULT, ast.Load()))
        elif isinstance(last, ast.Return):
            self.block(body)
            result = self.expressions.value(last.value) if last.value else result
        else:
            self.block(definition.body)
        self.scope.inlining.pop()
        scope.bindings, self._returns, scope.wish = outer
        return result

    def _until_return(self, nodes: list[ast.stmt], kind: Type) -> None:
        """Bind the result of a function that returns early, as our own helpers do when printed.

        What follows such an `if` goes into both of its branches.
        """
        scope = self.scope
        ends = (i for i, x in enumerate(nodes) if isinstance(x, ast.Return) or _returns_early(x))
        end = next(ends, len(nodes))
        self.block(nodes[:end])
        match nodes[end:]:
            case [ast.Return(ast.expr() as value), *_]:
                result = scope.fit(self.expressions.atom(value), kind, "the result")
                scope.bindings[_RESULT] = scope.named(result, "")
            case [ast.If(test, body, orelse), *rest]:
                self.context.count_statement()
                scope.choose(
                    self.expressions.condition(test),
                    lambda: self._until_return([*body, *rest], kind),
                    lambda: self._until_return([*orelse, *rest], kind),
                )


def _returns_early(node: ast.stmt) -> bool:
    inner = (*node.body, *node.orelse) if isinstance(node, ast.If) else ()
    return any(isinstance(x, ast.Return) or _returns_early(x) for x in inner)


def _may_autocast(scope: Scope, manager: Expr) -> bool:
    """False if the manager has just been made with `enabled=False`, its first flag."""
    for statement in reversed(scope.statements):
        match statement:
            case tree.Evaluate(tree.MethodCall(owner, "__init__", operands)) if owner == manager:
                flags = [build.literal(x) for x in operands if x.type == types.BOOL]
                return flags[:1] != [False]
    return True


def _returns_a_value(definition: ast.FunctionDef) -> bool:
    last = definition.body[-1]
    return isinstance(last, ast.Return) and last.value is not None
