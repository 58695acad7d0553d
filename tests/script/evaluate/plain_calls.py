"""A method for each admitted operator on plain values, and corner inputs to call it with."""

import itertools
import math
import random

from modelconv.script.frontend.allow_list import WAITS
from modelconv.script.ir import tree, types
from modelconv.script.ir.types import Kind
from modelconv.script.operators.records import record, record_lines
from modelconv.script.operators.refused import refusal
from modelconv.script.operators.schemas import LATER, today_schemas
from modelconv.writers.torchscript.printer import Printer, type_text

_TEXTS = [
    "",
    "ab",
    "b",
    ",",
    "-12",
    " 7 ",
    "1.5e3x",
    "a_b",
    "A b,c\td\r\ne\x1cF ",
    "aaa",
    "x\xe9 \xc9\xa0",
]
_VALUES = {
    Kind.INT: [0, 1, -1, 2, -3, 7, 200],
    Kind.FLOAT: [
        0.0,
        -0.0,
        1.0,
        0.1,
        -0.75,
        2.5,
        -3.0,
        1e-9,
        1e16,
        1e300,
        math.inf,
        -math.inf,
        math.nan,
    ],
    Kind.BOOL: [True, False],
    Kind.COMPLEX: [0j, 1 + 2j, -0.5 - 3j, complex(-2, 0), complex(math.inf, 1)],
    Kind.NUMBER: [0, -3, 7, 0.1, -2.5, 1.0, math.nan],
    Kind.STR: _TEXTS,
    Kind.NONE: [None],
}
_MOST_CALLS = 60


def values(kind):
    if kind.kind in _VALUES:
        return _VALUES[kind.kind]
    if kind.kind is Kind.OPTIONAL:
        return [None, *values(kind.args[0])]
    if kind.kind is Kind.TUPLE:
        return list(zip(*map(values, kind.args), strict=False))
    if kind.kind is Kind.DICT:
        pairs = values(types.tuple_of(*kind.args))
        return [{}, dict(pairs[:1]), dict(reversed(pairs))]
    items, draw = values(kind.args[0]), random.Random(0)
    lists = [draw.choices(items, k=size) for size in (0, 1, 2, 2, 3, 3, 5, 9)]
    return [*lists, items[-1:] + items[:2], items[:2] + items[-1:], items[3:4] * 10]


def _concrete(kind):
    """The type with float for each variable. None if it is no plain type."""
    if kind.kind is Kind.VARIABLE:
        return None if kind.name == "Any" else types.FLOAT
    args = tuple(map(_concrete, kind.args))
    is_plain = kind.kind in _VALUES or (args and None not in args)
    return types.Type(kind.kind, args) if is_plain else None


def plain_schemas():
    """Each with the types of its operands, once for each number of them that it takes."""
    for name in record_lines():
        if refusal(name, LATER) or record(name).effect not in ("plain", "view") or name in WAITS:
            continue
        for schema in today_schemas(name):
            kinds = [_concrete(argument.type) for argument in schema.arguments]
            if kinds and None not in kinds and _concrete(schema.returns) and not schema.variadic:
                least = sum(not argument.has_default for argument in schema.arguments)
                yield from ((schema, kinds[:count]) for count in range(least or 1, len(kinds) + 1))


def method(name, schema, kinds):
    """It gives the result and the first operand, which the operator may have changed."""
    operands = tuple(tree.Var(f"a{index}", kind) for index, kind in enumerate(kinds))
    call = Printer({}).expression(tree.Call(schema, operands, schema.returns))
    parameters = ", ".join(f"{x.name}: {type_text(x.type)}" for x in operands)
    has_result = schema.returns != types.NONE and schema.name != "aten::_set_item"
    body = f"result = {call}\n  return (result, a0)" if has_result else f"{call}\n  return a0"
    return f"def {name}(self, {parameters}) -> Any:\n  {body}\n"


def calls(schema, kinds):
    found = list(itertools.product(*map(values, kinds)))
    found = random.Random(0).sample(found, min(len(found), _MOST_CALLS))
    return [given for given in found if not _never_returns(schema, given)]


def _never_returns(schema, given):
    """Whether torch would hang or die."""
    if schema.name in ("aten::remainder", "aten::floordiv", "aten::__round_to_zero_floordiv"):
        return type(given[0]) is type(given[1]) is int and given[1] == 0
    if schema.name == "aten::center":
        return given[1] < 0
    return schema.name in ("aten::count", "aten::replace", "aten::rsplit") and given[1:2] == ("",)
