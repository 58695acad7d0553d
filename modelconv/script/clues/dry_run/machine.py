"""Steps through the code with shapes for tensors, until it ends or two sizes do not fit."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from typing import Any

from modelconv import limits, model
from modelconv.script.clues.dry_run import plain, views
from modelconv.script.clues.dry_run.values import (
    RULES,
    UNKNOWN,
    Literal,
    Misfit,
    Repairs,
    Rule,
    Shaped,
    Written,
)
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Block, Call, Expr, Function, Program, Statement
from modelconv.script.ir.types import Kind
from modelconv.script.operators.records import record

_MOST_WORK = 60_000
_MOST_CALL_DEPTH = 60
# The arguments in which a trace writes down the sizes of its example.
SIZE_ARGUMENTS = frozenset(("size", "shape", "sizes", "end", "output_size", "repeats", "length"))
_CANNOT_TELL = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class _Lost(Exception):
    """What follows cannot be told."""


class _Returned(Exception):
    def __init__(self, value: object) -> None:
        self.value = value


class _Object:
    """A module or an object of a script class."""

    def __init__(self, owner: tree.Owner, members: dict[str, object]) -> None:
        self.owner, self.members = owner, members


@cache
def _rule(name: str) -> Rule | None:
    name = name if name.endswith("__") else name.removesuffix("_")
    by_rank = {
        ("shape",): views.unchanged,
        ("shape", "broadcast"): views.elementwise,
        ("reduced",): views.reduced,
    }
    known = (rule for words, rule in by_rank.items() if record(name).has_rank(*words))
    return RULES.get(name) or next(known, None)


def _is_absurd(value: object) -> bool:
    shape = value.shape if isinstance(value, Shaped) else ()
    return len(shape) > limits.MAX_RANK or max(shape, default=0) >= 2**63


class DryRun:
    """One call of the root's `forward`."""

    def __init__(self, program: Program, arguments: list[object], repairs: Repairs) -> None:
        # How far it has come, and what that cost, which long lists add to.
        self.steps = self.work = 0
        self.misfit: Misfit | None = None
        # It took a branch whose condition it did not know.
        self.guessed = False
        # It knew the shape of every tensor, up to the end or the misfit.
        self.complete = True
        self._program, self._repairs = program, repairs
        self._modules: dict[tuple[str, ...], _Object] = {}
        self._selves: list[_Object | None] = []
        self._compared = (0, 0)
        self._line = 0
        try:
            self._call(self._module(()), program.modules[()].methods["forward"], arguments)
        except Misfit as misfit:
            self.misfit = misfit
        except (_Lost, RecursionError, *_CANNOT_TELL):
            self.complete = False

    def _module(self, path: tuple[str, ...]) -> _Object:
        if path not in self._modules:
            training = self._program.modules[path].module.training is not False
            self._modules[path] = _Object(path, {"training": training})
        return self._modules[path]

    def _call(self, owner: _Object | None, function: Function, operands: list[object]) -> object:
        if len(self._selves) >= _MOST_CALL_DEPTH:
            raise _Lost
        left = (x.default for x in function.parameters[len(operands) :])
        defaults = [UNKNOWN if default is None else self._value(default, {}) for default in left]
        names = (parameter.variable.name for parameter in function.parameters)
        self._selves.append(owner)
        try:
            self._block(function.body, dict(zip(names, [*operands, *defaults], strict=False)))
        except _Returned as returned:
            return returned.value
        finally:
            self._selves.pop()
        return None

    def _block(self, block: Block, scope: dict[str, Any]) -> None:
        self._count()
        for statement in block:
            self._count()
            self._statement(statement, scope)

    def _count(self, steps: int = 1, work: int = 1) -> None:
        self.steps += steps
        self.work += work
        if self.work > _MOST_WORK:
            raise _Lost

    def _statement(self, statement: Statement, scope: dict[str, Any]) -> None:
        if self._selves[-1]:
            self._line = getattr(statement, "line", 0) or self._line
        value, *others = (self._value(expr, scope) for expr in walk.expressions(statement))
        match statement:
            case tree.Assign(target):
                scope[target.name] = value
            case tree.Unpack(targets):
                items = value if isinstance(value, list | tuple) else [UNKNOWN] * len(targets)
                if len(items) != len(targets):
                    raise Misfit
                scope.update(zip((target.name for target in targets), items, strict=True))
            case tree.SetAttr(_, name) if isinstance(value, _Object):
                value.members[name] = others[0]
            case tree.If():
                self._block(self._branch(statement, value), scope)
            case tree.For(target, _, body) if isinstance(value, int):
                for scope[target.name] in range(value):
                    self._block(body, scope)
            case tree.While(condition, body):
                while value is True:
                    self._block(body, scope)
                    value = self._value(condition, scope)
                if value is not False:
                    raise _Lost
            case tree.With():
                self._block(statement.body, scope)
            case tree.Raise():
                raise _Lost if self.guessed else Misfit(*self._compared)
            case tree.Return():
                raise _Returned(value)
            case tree.For() | tree.SetAttr():
                raise _Lost

    def _branch(self, statement: tree.If, condition: object) -> Block:
        if isinstance(condition, bool):
            return statement.body if condition else statement.orelse
        raises = [bool(x) and isinstance(x[-1], tree.Raise) for x in walk.blocks(statement)]
        # Our helpers branch on dtypes and strides, and give the same shapes either way.
        self.guessed |= not any(raises) and self._selves[-1] is not None
        return statement.body if raises[1] else statement.orelse

    def _value(self, expr: Expr, scope: dict[str, Any]) -> Any:
        if isinstance(expr, tree.Var):
            return scope.get(expr.name, UNKNOWN)
        if isinstance(expr, tree.Const):
            is_own_number = type(expr.value) is int and self._selves and self._selves[-1]
            return Written(expr.value) if is_own_number else expr.value  # type: ignore[arg-type]
        operands = [self._value(child, scope) for child in walk.children(expr)]
        first: Any = operands[0] if operands else UNKNOWN
        match expr:
            case tree.Call():
                return self._operator(expr, operands)
            case tree.Self():
                return self._selves[-1]
            case tree.GetAttr(_, name) if isinstance(first, _Object):
                return self._member(first, name)
            case tree.MakeList():
                return operands
            case tree.MakeTuple():
                return tuple(operands)
            case tree.MakeDict(keys, values) if all(isinstance(x, tree.Const) for x in keys):
                entries = zip(keys, values, strict=True)
                return {self._value(key, scope): self._value(x, scope) for key, x in entries}
            case tree.TupleItem(_, index) if isinstance(first, tuple) and index < len(first):
                return first[index]
            case tree.Cast():
                return first
            case tree.TypeTest(_, types.TENSOR) if first is not UNKNOWN:
                return isinstance(first, Shaped)
            case tree.TensorConstant(index):
                return self._saved(self._program.constants[index])
            case tree.NewObject():
                return _Object(expr.type.name, {})
            case tree.HelperCall(name):
                return self._call(None, self._program.helpers[name].function, operands)
            case tree.MethodCall(_, name):
                return self._call(first, self._method(first, name), operands[1:])
        return UNKNOWN

    def _method(self, owner: object, name: str) -> Function:
        if isinstance(owner, _Object):
            with suppress(KeyError):
                if isinstance(owner.owner, tuple):
                    return self._program.modules[owner.owner].methods[name]
                return self._program.classes[owner.owner].methods[name]
        raise _Lost

    def _member(self, owner: _Object, name: str) -> object:
        if name not in owner.members and isinstance(path := owner.owner, tuple):
            module = self._program.modules[path].module
            if name in module.submodules:
                return self._module((*path, name))
            if tensor := module.parameters.get(name) or module.buffers.get(name):
                return self._saved(tensor)
            if name in module.attributes:
                owner.members[name] = self._saved(module.attributes[name].value)
        return owner.members.get(name, UNKNOWN)

    def _saved(self, value: object) -> object:
        self._count()
        match value:
            case model.Tensor():
                return Shaped(value.shape, value.dtype)
            case list() | tuple():
                return type(value)(map(self._saved, value))
            case dict():
                return {key: self._saved(item) for key, item in value.items()}
            case model.Instance(name, fields):
                return _Object(name, {key: self._saved(item) for key, item in fields.items()})
        return value if isinstance(value, int | float | str | None) else UNKNOWN

    def _operator(self, call: Call, operands: list[Any]) -> object:
        name, arguments = call.short_name, call.schema.arguments
        self._count(0, sum(len(x) // 4 for x in operands if isinstance(x, list | tuple | dict)))
        takes_tensor = bool(arguments) and arguments[0].type.kind is Kind.TENSOR
        results = call.type.args if call.type.kind is Kind.TUPLE else (call.type,)
        gives_tensors = any(types.TENSOR in (kind, *kind.args) for kind in results)
        rule = _rule(name) if takes_tensor or gives_tensors else None
        if name in ("slice", "add", "add_", "mul") and call.type.kind is Kind.LIST:
            rule = None
        try:
            if rule is None:
                return self._plain(name, operands)
            result = rule(operands[0], self._named(call, operands))
        except _CANNOT_TELL:
            if record(call.schema.name).effect == "reshapes" or (
                call.schema.mutates and not takes_tensor
            ):
                raise _Lost from None
            self.complete &= not gives_tensors
            return UNKNOWN
        if record(call.schema.name).effect == "reshapes" or _is_absurd(result):
            raise _Lost
        # The indices that come with values have their shape.
        is_one_of_several = call.type.kind is Kind.TUPLE and isinstance(result, Shaped)
        return (result,) * len(results) if is_one_of_several else result

    def _plain(self, name: str, operands: list[Any]) -> object:
        if name in plain.COMPARISONS and all(isinstance(x, int) for x in operands):
            self._compared = (int(operands[0]), int(operands[1]))
        try:
            return plain.compute(name, operands)
        except IndexError:
            raise Misfit from None

    def _named(self, call: Call, operands: list[Any]) -> dict[str, Any]:
        named: dict[str, Any] = {"op": call.short_name.removesuffix("_")}
        given = iter(operands)
        for argument, operand in zip(call.schema.arguments, call.operands, strict=False):
            value = argument.default if operand is None else next(given)
            if argument.name in SIZE_ARGUMENTS and isinstance(value, list):
                value = [self._size(size, call, index) for index, size in enumerate(value)]
            elif argument.name in SIZE_ARGUMENTS:
                value = self._size(value, call, 0)
            named[argument.name] = value
        return named

    def _size(self, size: Any, call: Call, index: int) -> Any:
        if not isinstance(size, Written) or size < 1:
            return size
        key = (int(size), call.short_name, index)
        literal = Literal(self._repairs.get(key, size))
        owners = (x.owner for x in reversed(self._selves) if x and isinstance(x.owner, tuple))
        literal.key, literal.path, literal.line = key, next(owners), self._line
        return literal
