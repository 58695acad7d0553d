"""Printing the typed tree as the code that TorchScript archives hold."""

import keyword
import math
import re
from collections.abc import Iterator, Sequence
from typing import assert_never

from modelconv.script.ir import tree, types
from modelconv.script.ir.tree import Block, Expr, Function, Statement
from modelconv.script.ir.types import ENUM_KINDS, Kind, Type

HELPERS = "__torch__.modelconv.helpers"
_PLAIN_NAME = re.compile(r"(?!__)[A-Za-z_][A-Za-z0-9_]*")
# Words of TorchScript's own lexer, beyond Python's.
_OTHER_KEYWORDS = ("NoneType", "Ellipsis", "inf", "nan")


def is_plain(name: str) -> bool:
    return bool(_PLAIN_NAME.fullmatch(name)) and not (
        keyword.iskeyword(name) or name in _OTHER_KEYWORDS
    )


def string(text: str) -> str:
    data = text.encode(errors="surrogatepass")
    characters = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in data)
    return f'"{"".join(characters)}"'


def class_name(name: str) -> str:
    """Nightly builds did not qualify their classes."""
    return name if name.startswith("__torch__.") else f"__torch__.{name}"


def type_text(kind: Type) -> str:
    if kind in (types.ANY_LIST, types.ANY_TUPLE):
        return kind.name
    if kind.name:
        return class_name(kind.name)
    if kind.kind in ENUM_KINDS:
        return "int"
    if kind.kind is Kind.NONE:
        return "NoneType"
    if kind.kind is Kind.OPTIONAL and kind.args[0].kind is Kind.UNION:
        return f"Union[{', '.join(map(type_text, types.alternatives(kind)))}]"
    if kind.args or kind.kind is Kind.TUPLE:
        return f"{kind.kind.value}[{', '.join(map(type_text, kind.args)) or '()'}]"
    return str(kind)


def member(owner: str, name: str) -> str:
    return f"{owner}.{name}" if is_plain(name) else f"getattr({owner}, {string(name)})"


class Printer:
    """`constants` numbers the tensors of `constants.pkl`. They follow the device of `anchor`."""

    def __init__(self, constants: dict[int, int], anchor: Expr | None = None) -> None:
        self._constants = constants
        self._anchor = anchor
        self._assigned: set[str] = set()

    def function(self, function: Function, is_method: bool, name: str = "") -> Iterator[str]:
        parameters = ["self"] if is_method else []
        for parameter in function.parameters:
            default = parameter.default and Printer(self._constants)._default(parameter.default)
            declared = f"{parameter.variable.name}: {type_text(parameter.variable.type)}"
            parameters.append(f"{declared}={default}" if default else declared)
        returns = type_text(function.returns)
        yield f"def {name or function.name}({', '.join(parameters)}) -> {returns}:"
        yield from self._block(function.body)

    def _default(self, value: Expr) -> str:
        is_none = isinstance(value, tree.Const) and value.value is None
        return "None" if is_none else self.expression(value)

    def _block(self, block: Block, is_scope: bool = True) -> Iterator[str]:
        if not block:
            yield "  pass"
        own = set()
        for statement in block:
            yield from (f"  {line}" for line in self._statement(statement))
            if isinstance(statement, tree.Assign) and statement.target.name not in self._assigned:
                own.add(statement.target.name)
                self._assigned.add(statement.target.name)
        if is_scope:
            self._assigned -= own

    def _statement(self, statement: Statement) -> Iterator[str]:
        text = self.expression
        match statement:
            case tree.Assign(target, value):
                # A wider type is declared where the variable first appears, and only there.
                is_evident = target.type == value.type or target.name in self._assigned
                declared = "" if is_evident else f" : {type_text(target.type)}"
                yield f"{target.name}{declared} = {text(value)}"
            case tree.Unpack(targets, value):
                yield f"{' '.join(f'{target.name},' for target in targets)} = {text(value)}"
            case tree.SetAttr(owner, name, value):
                yield f"{text(owner)}.{name} = {text(value)}"
            case tree.Evaluate(value):
                yield text(value)
            case tree.If(condition, body, orelse):
                yield f"if {text(condition)}:"
                yield from self._block(body)
                if orelse:
                    yield "else:"
                    yield from self._block(orelse)
            case tree.For(target, count, body):
                yield f"for {target.name} in range({text(count)}):"
                yield from self._block(body)
            case tree.While(condition, body):
                yield f"while {text(condition)}:"
                yield from self._block(body)
            case tree.With(manager, target, body):
                yield f"with {text(manager)}{f' as {target.name}' if target else ''}:"
                yield from self._block(body, is_scope=False)
            case tree.Raise(message, exception):
                named = f', "builtins.{exception}"' if exception else ""
                yield f"ops.prim.RaiseException({text(message)}{named})"
            case tree.Return(value):
                yield f"return {text(value)}"
            case _:
                assert_never(statement)

    def expression(self, value: Expr) -> str:
        text = self.expression
        match value:
            case tree.Const():
                return _literal(value)
            case tree.Var():
                return value.name
            case tree.Self():
                return "self"
            case tree.TensorConstant():
                constant = f"CONSTANTS.c{self._constants[value.index]}"
                if value.follows_module and self._anchor:  # `.to()` does not reach constants
                    return f"torch.to({constant}, ops.prim.device({text(self._anchor)}))"
                return constant
            case tree.Uninitialized():
                return f"uninitialized({type_text(value.type)})"
            case tree.GetAttr():
                return member(text(value.owner), value.name)
            case tree.MakeList():
                listed = f"[{self._list(value.items)}]"
                return self._annotated(listed, value.type, value.items)
            case tree.MakeTuple() if value.type.name:
                return f"{type_text(value.type)}({self._list(value.items)})"
            case tree.MakeTuple():
                return f"({self._list(value.items)}{',' * (len(value.items) == 1)})"
            case tree.MakeDict():
                pairs = zip(map(text, value.keys), map(text, value.values), strict=True)
                listed = f"{{{', '.join(f'{key}: {item}' for key, item in pairs)}}}"
                return self._annotated(listed, value.type, value.values)
            case tree.TupleItem():
                return f"({text(value.owner)})[{value.index}]"
            case tree.NewObject():
                return f"{type_text(value.type)}.__new__({type_text(value.type)})"
            case tree.Cast() if type_text(value.type) == type_text(value.value.type):
                return text(value.value)
            case tree.Cast():
                return f"unchecked_cast({type_text(value.type)}, {text(value.value)})"
            case tree.TypeTest():
                return f"isinstance({text(value.value)}, {_tested(value.tested)})"
            case tree.ToList():
                return f"annotate({type_text(value.type)}, ({text(value.value)}).tolist())"
            case tree.HelperCall():
                return f"{HELPERS}.{value.name}({self._list(value.operands)})"
            case tree.FunctionCall():
                return f"{value.name}({self._list(value.operands)})"
            case tree.MethodCall():
                return f"({text(value.owner)}).{value.name}({self._list(value.operands)})"
            case tree.Call():
                return self._call(value)
        assert_never(value)

    def _list(self, values: Sequence[Expr]) -> str:
        return ", ".join(map(self.expression, values))

    def _annotated(self, text: str, kind: Type, items: Sequence[Expr]) -> str:
        is_evident = items and all(item.type == kind.args[-1] for item in items)
        # The compiler may know that an Optional holds a value, and take the narrower type.
        if is_evident and kind.args[-1].kind not in (Kind.OPTIONAL, Kind.UNION, Kind.ANY):
            return text
        return f"annotate({type_text(kind)}, {text})"

    def _call(self, call: tree.Call) -> str:
        kinds = {operand.type.kind: operand for operand in call.operands if operand}
        if call.short_name in ("__is__", "__isnot__") and kinds.keys() == {Kind.ANY, Kind.NONE}:
            # torch's optimizer takes it for granted that an Any is not None.
            test = f"isinstance({self.expression(kinds[Kind.ANY])}, NoneType)"
            return test if call.short_name == "__is__" else f"torch.__not__({test})"
        parts, by_name = [], False
        arguments = [*call.schema.arguments, *[None] * len(call.operands)]
        for argument, operand in zip(arguments, call.operands, strict=False):
            if operand is None:
                by_name = True
            elif argument and (by_name or argument.keyword_only):
                parts.append(f"{argument.name}={self.expression(operand)}")
            else:
                parts.append(self.expression(operand))
        namespace, _, name = call.schema.name.partition("::")
        function = f"torch.{name}" if namespace == "aten" else f"ops.{namespace}.{name}"
        if call.schema.name in ("aten::grad", "aten::backward"):
            function = f"torch.autograd.{name}"
        return f"{'print' if name == 'Print' else function}({', '.join(parts)})"


def _tested(kind: Type) -> str:
    first, *others = map(type_text, types.alternatives(kind))
    return f"({', '.join([first, *others])})" if others else first


def _literal(constant: tree.Const) -> str:
    value = constant.value
    if value is None and constant.type != types.NONE:
        return f"annotate({type_text(constant.type)}, None)"
    if constant.type.kind is Kind.ENUM:
        return f"{type_text(constant.type)}.{value}"
    if isinstance(value, complex):
        parts = (_literal(tree.Const(part, types.FLOAT)) for part in (value.real, value.imag))
        return f"torch.Complex({', '.join(parts)})"
    if isinstance(value, str):
        return f"torch.device({string(value)})" if constant.type == types.DEVICE else string(value)
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return repr(value)
