"""The expressions of one method."""

from __future__ import annotations

from typing import assert_never

from modelconv.decompiler import syntax
from modelconv.decompiler.emit.data import Data
from modelconv.decompiler.emit.names import is_property
from modelconv.decompiler.emit.support import ENUM_TABLES, layer_class
from modelconv.decompiler.plan import Node
from modelconv.decompiler.spelling import indexing, numbers, source, tensors, values
from modelconv.decompiler.spelling.literals import enum, literal, string
from modelconv.decompiler.spelling.source import Code
from modelconv.errors import CodeError
from modelconv.script.frontend.refusals import WEIGHTS_ADVICE
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Call, Expr
from modelconv.script.ir.types import ENUM_KINDS, ENUMS, Kind, alternatives, required

SELF = source.raw("self")
# Among more than this, a literal is passed by name.
_FEW_OPERANDS = 5


class Expressions:
    """`node` is the module whose method this is; None in a script class."""

    def __init__(self, data: Data, node: Node | None) -> None:
        self.data, self.plan, self.names = data, data.plan, data.names
        self.node = node
        self.varying: set[str] = set()
        self.ascii: set[Expr] = set()
        # A spelling may ask for an operand and then give way to another, which asks again.
        self._printed: dict[int, tuple[Expr, Code]] = {}

    def expr(self, expr: Expr) -> Code:
        if id(expr) not in self._printed:
            self._printed[id(expr)] = (expr, self._exact(expr))
        return self._printed[id(expr)][1]

    def operand(self, expr: Expr) -> Code:
        match expr:
            case tree.Const(str() as name) if expr.type.kind is not Kind.ENUM:
                return string(name)
            case tree.MakeList(items) if expr.type.args[0].kind is Kind.INT:
                return source.tuple_of(map(self.expr, items))
            case Call(_, [Call() as sizes, *_]) if syntax.calls(expr, "slice") and syntax.calls(
                sizes, "size"
            ):
                return source.subscript(self.operand(sizes), indexing.bounds(expr, self))
            case Call() if listed := values.spread(expr, self):
                return source.tuple_of(listed)
            case Call() if expr.type.kind is Kind.LIST:
                return values.spell(expr, self) or tensors.spell(expr, self) or self.expr(expr)
        return self.expr(expr)

    def _exact(self, expr: Expr) -> Code:
        match expr:
            case tree.Var():
                return source.raw(expr.name)
            case tree.Const(str() as name) if expr.type.kind is Kind.ENUM:
                owner = expr.type.name
                return source.raw(f"{self.names.classes[owner]}.{self.names.fields[owner][name]}")
            case tree.Const():
                return _constant(expr)
            case tree.TypeTest():
                return self._type_test(expr)
            case tree.ToList():
                return source.method(self.expr(expr.value), "tolist")
            case tree.Self():
                return self._module(expr.type.names) if expr.type.kind is Kind.MODULE else SELF
            case tree.TensorConstant():
                return self.data.constant(self.node, expr)
            case tree.Uninitialized():
                return literal(None)
            case tree.GetAttr():
                return self.member(expr.owner, expr.name)
            case tree.MakeList():
                return source.list_of(map(self.expr, expr.items))
            case tree.MakeTuple() if expr.type.name:
                return source.call(self.names.classes[expr.type.name], *map(self.expr, expr.items))
            case tree.MakeTuple():
                return source.tuple_of(map(self.expr, expr.items))
            case tree.MakeDict():
                pairs = zip(expr.keys, expr.values, strict=True)
                return source.dict_of((self.expr(key), self.expr(item)) for key, item in pairs)
            case tree.TupleItem() if expr.owner.type.name:
                return self.member(expr.owner, expr.owner.type.names[expr.index])
            case tree.TupleItem():
                return source.subscript(self.expr(expr.owner), literal(expr.index))
            case tree.NewObject():
                name = self.names.classes[expr.type.name]
                return source.raw(f"{name}.__new__({name})")
            case tree.Cast():
                return self._cast(expr)
            case Call():
                return self._call(expr)
            case tree.HelperCall():
                return self._helper(expr)
            case tree.FunctionCall():
                return self._free_function(expr)
            case tree.MethodCall():
                return self._method(expr)
        assert_never(expr)

    def member(self, owner: Expr, name: str) -> Code:
        if (path := syntax.path_of(owner)) is not None:
            return self.names.members[self.plan.nodes[path]].get(self.expr(owner), name)
        if owner.type.kind is Kind.ENUM:
            return source.attribute(self.expr(owner), "name" if name == "name" else "value")
        if owner.type.name in self.names.fields:
            return source.attribute(self.expr(owner), self.names.fields[owner.type.name][name])
        assert name in ("data", "batch_sizes"), "any other owner is a PackedSequence"
        return source.attribute(self.expr(owner), name)

    def _module(self, path: syntax.ModulePath) -> Code:
        if self.node is None or path[: len(self.node.path)] != self.node.path:
            raise CodeError("a method uses a module that is not below its own")
        return self.names.module(self.node, SELF, path)

    def _type_test(self, test: tree.TypeTest) -> Code:
        """Python's `isinstance`, unless items must be looked at, or bools told from ints."""
        wanted, possible = alternatives(test.tested), alternatives(test.value.type)
        others = {kind.kind for kind in possible if kind not in wanted}
        is_plain = all(
            (kind.name or not kind.args or others.isdisjoint({kind.kind, Kind.ANY}))
            and (kind.kind is not Kind.INT or others.isdisjoint({Kind.BOOL, Kind.ANY}))
            for kind in wanted
        )
        texts = [self.names.annotation(kind) for kind in wanted]
        if is_plain:
            texts = [text.partition("[")[0] for text in texts]
        kinds = source.raw("type(None)" if texts == ["None"] else " | ".join(texts))
        return source.call("isinstance" if is_plain else "has_type", self.expr(test.value), kinds)

    def _cast(self, cast: tree.Cast) -> Code:
        old, new = required(cast.value.type).kind, required(cast.type).kind
        if old is new or Kind.NONE in (old, new) or not {old, new} & set(ENUM_KINDS):
            return self.expr(cast.value)
        if new in ENUM_KINDS and isinstance(code := syntax.constant(cast.value), int):
            return enum(new, code)
        table = source.raw(ENUM_TABLES[new][0] if new in ENUM_KINDS else ENUM_TABLES[old][1])
        if cast.value.type.kind is Kind.OPTIONAL:
            return source.method(table, "get", self.expr(cast.value))
        return source.subscript(table, self.expr(cast.value))

    def _call(self, call: Call) -> Code:
        call = _comparing_enums(call)
        if (code := values.spell(call, self)) is not None:
            return code
        on_tensors = any("Tensor" in str(expr.type) for expr in (call, *walk.children(call)))
        on_tensors |= call.type.kind is Kind.DTYPE
        if not on_tensors or (code := tensors.spell(call, self)) is None:
            if call.written and any(
                x.kind is Kind.VARIABLE for x in call.schema.arguments[0].type.args
            ):
                # torch.ops would change a copy.
                raise CodeError(f"{call.schema.name} cannot be written in Python", WEIGHTS_ADVICE)
            code = tensors.fallback(call, self)
            # torch.ops gives a dtype back as its code.
            tables = ENUM_TABLES.get(call.type.kind)
            return source.subscript(source.raw(tables[0]), code) if tables else code
        return source.call("list", code) if call.type.kind is Kind.LIST else code

    def _helper(self, call: tree.HelperCall) -> Code:
        function = self.plan.program.helpers[call.name].function
        return self._function(call.name, function, call.operands)

    def _free_function(self, call: tree.FunctionCall) -> Code:
        function = self.plan.library[call.name]
        for parameter, operand in zip(function.parameters, call.operands, strict=True):
            if numbers.varies(operand, self.varying):
                self.data.varying[call.name].add(parameter.variable.name)
        return self._function(self.plan.function_names[call.name], function, call.operands)

    def _function(self, name: str, function: tree.Function, operands: tuple[Expr, ...]) -> Code:
        arguments, by_name, defaults = [], False, syntax.plain_defaults(function)
        for parameter, operand in zip(function.parameters, operands, strict=False):
            default, code = defaults.get(parameter.variable.name), self.expr(operand)
            if default and self.expr(default) == code:
                by_name = True
                continue
            is_unclear = isinstance(operand, tree.Const) and len(operands) > _FEW_OPERANDS
            by_name |= is_unclear or isinstance(syntax.constant(operand), bool)
            arguments.append(source.keyword(parameter.variable.name, code) if by_name else code)
        return source.call(name, *arguments)

    def _method(self, call: tree.MethodCall) -> Code:
        arguments = [self.expr(operand) for operand in call.operands]
        path = syntax.path_of(call.owner)
        is_read = is_property(call.name) and not arguments
        if path is None:
            if call.name == "__getitem__" and len(arguments) == 1:
                return source.subscript(self.expr(call.owner), *arguments)
            found = self.member(call.owner, call.name)
            return found if is_read else source.call(found, *arguments)
        node, owner = self.plan.nodes[path], self.expr(call.owner)
        if isinstance(call, syntax.Element):
            *given, item = arguments
            is_index = call.operands[-1].type.kind is Kind.INT
            return source.call(source.subscript(owner, item) if is_index else item, *given)
        if isinstance(call, syntax.LayerCall):
            first = len(arguments) - len(call.keywords)
            arguments[first:] = map(source.keyword, call.keywords, arguments[first:])
            if node is self.node:
                return source.call("super().forward", *arguments)
            if not node.methods:
                return source.call(owner, *arguments)
            assert node.layer is not None
            return source.call(f"{layer_class(node.layer.name)}.forward", owner, *arguments)
        parameters = node.methods[call.name].parameters if call.name in node.methods else ()
        while parameters and len(arguments) > 1:
            default = parameters[len(arguments) - 1].default
            if not isinstance(default, tree.Const) or self.expr(default) != arguments[-1]:
                break
            arguments.pop()
        # The code calls a module's hooks by itself.
        if call.name == "forward" and node is not self.node and not node.hooks:
            return source.call(owner, *arguments)
        # A container inherits its `forward`.
        name = self.names.members[node].methods.get(call.name, "forward")
        return source.attribute(owner, name) if is_read else source.method(owner, name, *arguments)


def _constant(const: tree.Const) -> Code:
    kind = required(const.type).kind
    if kind in ENUM_KINDS and isinstance(const.value, int):
        return enum(kind, const.value)
    if kind is Kind.DEVICE and isinstance(const.value, str):
        return source.call("torch.device", string(const.value))
    return literal(const.value)


def _comparing_enums(call: Call) -> Call:
    """`x.dtype == torch.int64`, where the script compared their codes."""
    if syntax.operator(call) == "__not__":
        inner = walk.children(call)[0]
        return call.giving(self=_comparing_enums(inner)) if isinstance(inner, Call) else call
    if syntax.operator(call) not in ("eq", "ne"):
        return call
    operands = [x.value if isinstance(x, tree.Cast) else x for x in walk.children(call)]
    kind = next((x.type for x in operands if x.type.kind in ENUM_KINDS), None)
    if kind is None:
        return call
    for index, operand in enumerate(operands):
        if isinstance(operand, tree.Const) and operand.value in ENUMS[kind.kind]:
            operands[index] = tree.Const(operand.value, kind)
    same_kind = all(operand.type == kind for operand in operands)
    return Call(call.schema, tuple(operands), call.type) if same_kind else call
