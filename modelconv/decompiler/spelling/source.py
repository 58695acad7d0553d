"""Python expressions that know their precedence and where a long line may break."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from operator import attrgetter

# That of the helpers, which stand in the same file as they are written.
WIDTH = 100
INDENT = "    "
# More names or numbers than this fill their lines, in a list and in a call. Others get a line each.
_SEVERAL, _MANY = 5, 12
_STRING = re.compile(r'(f?")((?:[^"\\]|\\.)*)"')
# A word with the spaces after it. The field of an f-string may have spaces inside.
_PHRASE = re.compile(r"(?:\{\{|\{[^{}]*\}|[^ ])+ *| +")
_WORD = re.compile(r"[\w.+-]+")
_TEXT, _MUST_BREAK = attrgetter("text"), attrgetter("must_break")


class Level(IntEnum):
    """Python's precedences, loosest first."""

    CONDITIONAL = 0
    OR = 1
    AND = 2
    NOT = 3
    COMPARE = 4
    BIT_OR = 5
    BIT_XOR = 6
    BIT_AND = 7
    SHIFT = 8
    SUM = 9
    PRODUCT = 10
    UNARY = 11
    POWER = 12
    ATOM = 13


_LEVELS = {
    "or": Level.OR,
    "and": Level.AND,
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">=", "in", "not in"), Level.COMPARE),
    **dict.fromkeys(("is", "is not"), Level.COMPARE),
    "|": Level.BIT_OR,
    "^": Level.BIT_XOR,
    "&": Level.BIT_AND,
    **dict.fromkeys(("<<", ">>"), Level.SHIFT),
    **dict.fromkeys(("+", "-"), Level.SUM),
    **dict.fromkeys(("*", "/", "//", "%", "@"), Level.PRODUCT),
    "**": Level.POWER,
}


@dataclass(slots=True)
class Bracket:
    opening: str
    items: tuple[Code, ...]
    closing: str
    # A comma after a lone item: True makes a tuple, and False forbids one.
    lone_comma: bool | None = None
    one_per_line: bool = False
    inside: str = field(init=False)
    text: str = field(init=False)
    must_break: bool = field(init=False)

    def __post_init__(self) -> None:
        comma = "," if self.lone_comma and len(self.items) == 1 else ""
        self.inside = ", ".join(map(_TEXT, self.items)) + comma
        self.text = self.opening + self.inside + self.closing
        self.must_break = self.one_per_line or any(map(_MUST_BREAK, self.items))


@dataclass(slots=True)
class Code:
    parts: tuple[str | Bracket, ...]
    level: Level = Level.ATOM
    # For `a + b - c`, the pieces `a`, `+ b` and `- c`.
    terms: tuple[Code, ...] = ()
    text: str = field(init=False)
    must_break: bool = field(init=False)

    def __post_init__(self) -> None:
        text, self.must_break = "", False
        for part in self.parts:
            if isinstance(part, str):
                text += part
            else:
                text += part.text
                self.must_break |= part.must_break
        self.text = text


def _text(parts: tuple[str | Bracket, ...]) -> str:
    return Code(parts).text


def raw(text: str) -> Code:
    """Text of our own. Nothing from a file may come this way."""
    return Code((text,))


def join(*pieces: str | Code) -> Code:
    parts: list[str | Bracket] = []
    for piece in pieces:
        parts += piece.parts if isinstance(piece, Code) else (piece,)
    return Code(tuple(parts))


def at_least(level: Level, code: Code) -> Code:
    if code.level >= level:
        return code
    return Code((Bracket("(", (code,), ")", lone_comma=False),))


def attribute(owner: Code, name: str) -> Code:
    return Code((*at_least(Level.ATOM, owner).parts, f".{name}"))


def keyword(name: str, value: Code) -> Code:
    return Code((f"{name}=", *value.parts))


def call(callee: str | Code, *arguments: Code, one_per_line: bool = False) -> Code:
    start = (callee,) if isinstance(callee, str) else callee.parts
    return Code((*start, Bracket("(", arguments, ")", None, one_per_line)))


def method(owner: Code, name: str, *arguments: Code) -> Code:
    return call(attribute(owner, name), *arguments)


def subscript(owner: Code, *indices: Code) -> Code:
    return join(at_least(Level.ATOM, owner), Code((Bracket("[", indices, "]", lone_comma=False),)))


def list_of(items: Iterable[Code], one_per_line: bool = False) -> Code:
    return Code((Bracket("[", tuple(items), "]", one_per_line=one_per_line),))


def tuple_of(items: Iterable[Code]) -> Code:
    return Code((Bracket("(", tuple(items), ")", lone_comma=True),))


def dict_of(pairs: Iterable[tuple[Code, Code]]) -> Code:
    return Code((Bracket("{", tuple(join(key, ": ", value) for key, value in pairs), "}"),))


def unary(operator: str, operand: Code) -> Code:
    if operator == "not":
        return Code(join("not ", at_least(Level.NOT, operand)).parts, Level.NOT)
    return Code(join(operator, at_least(Level.ATOM, operand)).parts, Level.UNARY)


def binary(left: Code, operator: str, right: Code) -> Code:
    level = _LEVELS[operator]
    tighter = Level(level + 1)
    # Comparisons would chain, and `**` groups from the right.
    left = at_least(tighter if level in (Level.COMPARE, Level.POWER) else level, left)
    right = at_least(level if level <= Level.AND else tighter, right)
    terms = left.terms if left.level is level else (left,)
    parts = join(left, f" {operator} ", right).parts
    first, *others = right.terms if right.level is level <= Level.AND else (right,)
    return Code(parts, level, (*terms, join(f"{operator} ", first), *others))


def conditional(yes: Code, test: Code, no: Code) -> Code:
    terms = (at_least(Level.OR, yes), join("if ", at_least(Level.OR, test)), join("else ", no))
    return Code(join(terms[0], " ", terms[1], " ", terms[2]).parts, Level.CONDITIONAL, terms)


def comprehension(item: Code, *clauses: Code, brackets: str = "[]") -> Code:
    spaced = join(item, *(join(" ", clause) for clause in clauses))
    inside = Code(spaced.parts, Level.CONDITIONAL, (item, *clauses))
    return Code((Bracket(brackets[0], (inside,), brackets[1], lone_comma=False),))


def starred(items: Code) -> Code:
    return join("*", at_least(Level.ATOM, items))


def assertion(depth: int, test: Code, message: Code | None = None) -> list[str]:
    if message is None:
        return lines(depth, "assert ", test)
    if _fits(depth, f"assert {test.text}, {message.text}"):
        return [f"{INDENT * depth}assert {test.text}, {message.text}"]
    wrapped = [*_wrap(depth + 1, message), f"{INDENT * depth})"]
    return lines(depth, "assert ", test, ", (") + wrapped


def lines(depth: int, head: str, code: Code, tail: str = "") -> list[str]:
    """A statement made of `head`, an expression and `tail`, wrapped to the width."""
    fits = len(line := INDENT * depth + head + code.text + tail) <= WIDTH
    if fits and not code.must_break:
        return [line]
    if code.terms and not fits:
        code = at_least(Level.ATOM, code)
    return list(_wrap(depth, join(head, code, tail)))


def opened(depth: int, items: Iterable[Code]) -> list[str]:
    """A tuple on lines of its own, but for its closing parenthesis."""
    return [f"{INDENT * depth}(", *_contents(depth + 1, Bracket("(", tuple(items), ")", True))]


def assignment(depth: int, target: Code, value: Code) -> list[str]:
    """`target = value`, where the target may be a call of `getattr`."""
    match target.parts:
        case ["getattr", Bracket(items=arguments)]:
            return lines(depth, "", call("setattr", *arguments, value))
    return lines(depth, f"{target.text} = ", value)


def _fits(depth: int, text: str) -> bool:
    return len(INDENT) * depth + len(text) <= WIDTH


def _wrap(depth: int, code: Code, comma: str = "") -> Iterator[str]:
    margin = INDENT * depth
    if _fits(depth, code.text + comma) and not code.must_break:
        yield margin + code.text + comma
    elif code.terms:
        for term in code.terms[:-1]:
            yield from _wrap(depth, term)
        yield from _wrap(depth, code.terms[-1], comma)
    elif len(code.parts) == 1 and (text := _STRING.fullmatch(code.text)):
        yield from _pieces(margin + text[1], text[2], comma)
    elif (found := _bracket_to_open(depth, code)) is None:
        yield margin + code.text + comma
    else:
        index, bracket = found
        bracket = _hugging(depth + 1, bracket)
        yield margin + _text(code.parts[:index]) + bracket.opening
        yield from _contents(depth + 1, bracket)
        yield from _wrap(depth, Code((bracket.closing, *code.parts[index + 1 :])), comma)


def _pieces(opening: str, text: str, comma: str) -> Iterator[str]:
    """A string inside brackets as several, which Python joins."""
    line = ""
    for word in _PHRASE.findall(text):
        if line and len(f'{opening}{line}{word}"{comma}') > WIDTH:
            yield f'{opening}{line}"'
            line = ""
        line += word
    yield f'{opening}{line}"{comma}'


def _bracket_to_open(depth: int, code: Code) -> tuple[int, Bracket] | None:
    """The longest bracket that opens within the width, or else the first."""
    brackets = [(i, p) for i, p in enumerate(code.parts) if isinstance(p, Bracket) and p.items]
    near = [pair for pair in brackets if _fits(depth, _text(code.parts[: pair[0]]) + "(")]
    return max(near or brackets[:1], key=lambda pair: len(pair[1].inside), default=None)


def _hugging(depth: int, bracket: Bracket) -> Bracket:
    """`([` and `])` stay together where the list is the only argument and must be opened too."""
    match bracket.items:
        case [Code([Bracket() as inner]) as only] if bracket.lone_comma is None:
            if only.must_break or not _fits(depth, only.text):
                opening, closing = bracket.opening + inner.opening, inner.closing + bracket.closing
                return replace(inner, opening=opening, closing=closing)
    return bracket


def _contents(depth: int, bracket: Bracket) -> Iterator[str]:
    if _fits(depth, bracket.inside) and not bracket.must_break:
        yield INDENT * depth + bracket.inside
        return
    comma = "," if len(bracket.items) > 1 or bracket.lone_comma else ""
    texts = [item.text for item in bracket.items]
    is_data = bracket.opening.endswith("[") or bracket.lone_comma
    if len(texts) > (_SEVERAL if is_data else _MANY) and all(map(_WORD.fullmatch, texts)):
        margin = INDENT * depth
        yield from textwrap.wrap(
            ", ".join(texts) + ",",
            WIDTH,
            initial_indent=margin,
            subsequent_indent=margin,
            break_long_words=False,
            break_on_hyphens=False,
        )
        return
    # Code picks a container's modules by number, which nobody wants to count.
    is_counted = bracket.one_per_line and len(texts) > _MANY
    for index, item in enumerate(bracket.items):
        first, *rest = _wrap(depth, item, comma)
        yield from (f"{first}  # {index}" if is_counted else first, *rest)
