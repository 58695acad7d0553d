"""The typed tree of a model's code, which the TorchScript and Python writers both print.

Every expression has a type, and every call its overload. Operands are evaluated left to right.
A variable's name is an ASCII identifier, unique in its function and neither a keyword nor `self`;
a name that starts with an underscore is a temporary. A variable is assigned once, except those
that merge the branches of an `If` or carry a value round a loop. Every other name (members,
methods, classes, fields) and every string is the file's own text, and is not to be trusted.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from functools import cached_property
from operator import is_
from typing import TypeAlias

from modelconv.frozen import frozen, node, unique
from modelconv.model import SETSTATE, Module, Tensor
from modelconv.script.ir.types import LIBRARY, Kind, Type

Literal: TypeAlias = bool | int | float | complex | str | None

EXCEPTIONS = frozenset(
    "AssertionError AttributeError IndexError KeyError NotImplementedError RuntimeError TypeError"
    " ValueError ZeroDivisionError".split()
)


@frozen
class Argument:
    """A parameter of an operator."""

    name: str
    type: Type
    has_default: bool = False
    default: Literal | tuple[Literal, ...] = None
    keyword_only: bool = False
    # The N of `int[N]`, where one int stands for N of them.
    size: int | None = None
    mutated: bool = False


@frozen
class Schema:
    """One overload of an operator, such as `aten::add` and `Tensor`."""

    name: str
    overload: str
    arguments: tuple[Argument, ...]
    returns: Type  # a tuple for several results
    # It takes any further operands, as `aten::format` and `prim::Print` do.
    variadic: bool = False
    # The result may share memory with an operand.
    aliases: bool = False
    # It is an old release's. No such call is left in an upgraded program.
    old: bool = False
    # The user admitted it from another library. It may do anything, to any of its operands.
    foreign: bool = False

    def __hash__(self) -> int:
        return hash((self.name, self.overload))

    @cached_property
    def positions(self) -> Mapping[str, int]:
        return {argument.name: index for index, argument in enumerate(self.arguments)}

    @cached_property
    def short_name(self) -> str:
        """The operator without its namespace. A foreign one has none, to pass for no other."""
        return "" if self.foreign else self.name.partition("::")[2]

    @cached_property
    def operator(self) -> str:
        return self.name.removeprefix("aten::")

    @cached_property
    def is_generic(self) -> bool:
        return any(argument.type.holds(Kind.VARIABLE) for argument in self.arguments)

    @cached_property
    def has_keywords(self) -> bool:
        return any(argument.keyword_only for argument in self.arguments)

    @cached_property
    def has_out(self) -> bool:
        return any(argument.mutated and argument.keyword_only for argument in self.arguments)

    @cached_property
    def mutates(self) -> bool:
        return any(argument.mutated for argument in self.arguments)


@node
class Compound:
    """A node with expressions inside it. `walk` notes them here, on first use."""

    inside: tuple[Expr, ...] | None = field(default=None, init=False, compare=False)
    variables: tuple[Var, ...] | None = field(default=None, init=False, compare=False)
    operations: tuple[Expr, ...] | None = field(default=None, init=False, compare=False)
    # Likewise, the decompiler's estimate of its width in columns.
    width: int = field(default=0, init=False, compare=False)


@node
class Const:
    """A literal. A dtype, layout or memory format is its code; a device or an enum, its name."""

    value: Literal
    type: Type


@node
class Var:
    name: str
    type: Type

    def __hash__(self) -> int:
        return hash(self.name)


@node
class Self:
    type: Type


@node
class TensorConstant:
    """`Program.constants[index]`."""

    index: int
    type: Type
    # It belongs on the module's device; otherwise it stays on the CPU.
    follows_module: bool = True


@node
class Uninitialized:
    """A placeholder on a path where the value is never read."""

    type: Type


@node
class GetAttr(Compound):
    """A member of a module (`training` included) or a field of an object."""

    owner: Expr
    name: str
    type: Type


@node
class MakeList(Compound):
    items: tuple[Expr, ...]
    type: Type


@node
class MakeTuple(Compound):
    """A tuple; a named tuple where its type has a name."""

    items: tuple[Expr, ...]
    type: Type


@node
class MakeDict(Compound):
    keys: tuple[Expr, ...]
    values: tuple[Expr, ...]
    type: Type


@node
class TupleItem(Compound):
    owner: Expr
    index: int
    type: Type


@node
class NewObject:
    """An object of the script class `type.name`, before its `__init__`."""

    type: Type


@node
class Cast(Compound):
    """The same value under another type.

    Either an Optional, Union or Any as what it is known to hold, or an int as a dtype, layout or
    memory format, or the reverse.
    The last two may be Optional on both sides, and are a look-up in Python.
    """

    value: Expr
    type: Type


@node
class TypeTest(Compound):
    """`isinstance(value, tested)`, where only the run can tell."""

    value: Expr
    tested: Type
    type: Type


@node
class ToList(Compound):
    """`value.tolist()`, whose type the code states."""

    value: Expr
    type: Type


@node
class Call(Compound):
    """An operator. `operands` pair with `schema.arguments`; None leaves one to its default.

    Arithmetic on numbers, indexing of lists and `int(x)` are operators too, under TorchScript's
    names: `aten::add.int`, `aten::__getitem__.t`, `aten::Int.Tensor`.
    """

    schema: Schema
    operands: tuple[Expr | None, ...]
    type: Type

    @property
    def short_name(self) -> str:
        return self.schema.short_name

    @property
    def written(self) -> tuple[Expr, ...]:
        """The operands that it changes. If its schema `mutates`, it returns the first of them."""
        if self.schema.foreign:
            return tuple(x for x in self.operands if x and x.type.holds(Kind.TENSOR))
        if not self.schema.mutates:
            return ()
        pairs = zip(self.schema.arguments, self.operands, strict=False)
        return tuple(operand for argument, operand in pairs if argument.mutated and operand)

    def get(self, name: str) -> Expr | None:
        """The operand given for the argument `name`, if any."""
        index = self.schema.positions.get(name)
        return None if index is None else self.operands[index]

    def __getitem__(self, name: str) -> Expr:
        operand = self.get(name)
        if operand is None:
            raise KeyError(f"{self.schema.name} was given no {name}")
        return operand

    def given(self, *names: str) -> dict[str, Expr]:
        """The operands that it has for any of these arguments."""
        return {name: operand for name in names if (operand := self.get(name))}

    def giving(self, /, **operands: Expr | None) -> Call:
        """The same call with other operands for these arguments."""
        changed = list(self.operands)
        for name, operand in operands.items():
            changed[self.schema.positions[name]] = operand
        return Call(self.schema, tuple(changed), self.type)


@node
class HelperCall(Compound):
    """A call of `Program.helpers[name]`. Trailing operands may be left to their defaults."""

    name: str
    operands: tuple[Expr, ...]
    type: Type


@node
class MethodCall(Compound):
    """A method of a module or an object, with an operand for every parameter."""

    owner: Expr
    name: str
    operands: tuple[Expr, ...]
    type: Type


@node
class FunctionCall(MethodCall):
    """A call of `Program.functions[name]`, as a method of `Self(LIBRARY)`."""

    # It may raise or have an effect, write to its operands, or give what shares their memory.
    acts: bool = field(default=True, compare=False)
    writes: bool = field(default=True, compare=False)
    shares: bool = field(default=True, compare=False)


Expr: TypeAlias = (
    Const
    | Var
    | Self
    | TensorConstant
    | Uninitialized
    | GetAttr
    | MakeList
    | MakeTuple
    | MakeDict
    | TupleItem
    | NewObject
    | Cast
    | TypeTest
    | ToList
    | Call
    | HelperCall
    | MethodCall
)


@node
class Assign(Compound):
    target: Var
    value: Expr
    line: int = field(default=0, compare=False)


@node
class Unpack(Compound):
    """`a, b = value`, of a tuple or a list."""

    targets: tuple[Var, ...]
    value: Expr
    line: int = field(default=0, compare=False)


@node
class SetAttr(Compound):
    owner: Expr
    name: str
    value: Expr


@node
class Evaluate(Compound):
    """An expression run for its effect."""

    value: Expr
    line: int = field(default=0, compare=False)


@node
class If(Compound):
    condition: Expr
    body: Block
    orelse: Block


@node
class For(Compound):
    """`for target in range(count)`."""

    target: Var
    count: Expr
    body: Block


@node
class While(Compound):
    condition: Expr
    body: Block


@node
class With(Compound):
    """`with manager as target`. What its body assigns stays assigned after it."""

    manager: Expr
    target: Var | None
    body: Block


@node
class Raise(Compound):
    message: Expr
    # One of Python's own classes; empty where the file names none of them.
    exception: str = ""


@node
class Return(Compound):
    value: Expr


Statement: TypeAlias = (
    Assign | Unpack | SetAttr | Evaluate | If | For | While | With | Raise | Return
)
# The path of a module, or the name of a script class or of `LIBRARY`.
Owner: TypeAlias = tuple[str, ...] | str
Block: TypeAlias = tuple[Statement, ...]


@node
class Parameter:
    variable: Var
    default: Expr | None = None


@node
class Function:
    """A method, without its `self` among the parameters, a free function or a helper."""

    name: str
    parameters: tuple[Parameter, ...]
    returns: Type
    body: Block
    # `passes/simplify.py` has found nothing to do in it.
    is_simple: bool = field(default=False, init=False, compare=False)

    def having(self, body: Block) -> Function:
        """With this body. It stays the same object if its statements do."""
        if len(body) == len(self.body) and all(map(is_, body, self.body)):
            return self
        return Function(self.name, self.parameters, self.returns, body)


@frozen
class Helper:
    """A function of ours that states an old meaning, from `script/helpers/`."""

    function: Function
    # Its definition as Python. It may use `math`, `torch`, `F`, `Tensor`, `Number` (an int or
    # a float) and other helpers.
    source: str


@frozen
class ScriptClass:
    name: str
    fields: Mapping[str, Type]
    methods: Mapping[str, Function]

    @property
    def state_type(self) -> Type:
        """What its `__setstate__` takes."""
        return self.methods[SETSTATE].parameters[0].variable.type


@unique
class ModuleCode:
    module: Module
    # The types of `module.attributes`, and of the members that `__setstate__` builds.
    attribute_types: Mapping[str, Type]
    methods: Mapping[str, Function]
    # The constants of its class. The code has their values written in.
    finals: Mapping[str, Expr] = field(default_factory=dict)
    # The methods that calling the module runs before and after `forward`. Code calls them itself.
    pre_hooks: tuple[str, ...] = ()
    hooks: tuple[str, ...] = ()


@frozen
class Change:
    """A rule that fired."""

    rule: str
    summary: str
    places: int

    def __str__(self) -> str:
        return f"{self.summary}, {self.places} place{'' if self.places == 1 else 's'}"


@unique
class Program:
    """All of a model's code."""

    # Modules by path, depth first; the root's is (). Until the last pass, one module of each
    # class stands for all of them: see `frontend/classes.py`.
    modules: Mapping[tuple[str, ...], ModuleCode]
    # Script classes and named tuples by qualified name, each after those that it uses.
    classes: Mapping[str, ScriptClass] = field(default_factory=dict)
    named_tuples: Mapping[str, Type] = field(default_factory=dict)
    enums: Mapping[str, Mapping[str, Literal]] = field(default_factory=dict)
    # The free functions that are not pasted, by qualified name, each after those that it calls.
    functions: Mapping[str, Function] = field(default_factory=dict)
    # Only those that the code uses; each helper comes after those that it calls.
    helpers: Mapping[str, Helper] = field(default_factory=dict)
    constants: Mapping[int, Tensor] = field(default_factory=dict)
    changes: tuple[Change, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def rounds(self) -> bool:
        """Whether it states a quantized model, where the last bit of a sum can decide a step."""
        return not self.helpers.keys().isdisjoint(("round_to_grid", "requantize", "dynamic_linear"))

    def method(self, owner: Type, name: str) -> Function:
        """A method of a module or of a script class, or a free function."""
        if owner == LIBRARY:
            return self.functions[name]
        is_module = owner.kind is Kind.MODULE
        return (self.modules[owner.names] if is_module else self.classes[owner.name]).methods[name]

    def saved_tensor(self, value: Expr) -> Tensor | None:
        """The weight or constant that `value` names, if it names one."""
        if isinstance(value, TensorConstant):
            return self.constants[value.index]
        if isinstance(value, GetAttr) and value.owner.type.kind is Kind.MODULE:
            module = self.modules[value.owner.type.names].module
            return module.parameters.get(value.name) or module.buffers.get(value.name)
        return None
