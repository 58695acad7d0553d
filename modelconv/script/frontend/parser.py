"""Parsing a code record. Python's parser does the work, once the few other spellings are gone."""

from __future__ import annotations

import ast
import keyword
import re

from modelconv.errors import CodeError, LimitError
from modelconv.script.frontend.refusals import WEIGHTS_ADVICE
from modelconv.silence import warnings_ignored

# A letter that saved code cannot hold. It follows a keyword that is used as a name.
_MARK = "\u01c3"
_KEYWORDS = "|".join(keyword.kwlist)
_UNUSED_KEYWORDS = "|".join(
    rf"{word}(?<!\w{word})(?=[ ]=|[:,)\]=]|$)"
    for word in "as assert async await class del except finally from global lambda nonlocal try"
    " with yield".split()
)
_MEMBER = r"(?:__buffers__[ ]=[ ].*|(?a:\w+[ ]:[ ](?:[\w.]+|Optional\[\w+\]))$)"
# It is searched many times faster because each choice starts with a literal. A group only marks.
_SPELLINGS = re.compile(
    rf"""
      \#.* (?P<comment>)
    | \n[ ][ ]__(?:parameters|buffers|annotations)__(?:[ ]=[ ]|\[).* (?P<declaration>)
    | \(Module\):\n[ ][ ]__parameters__[ ]=[ ].* (?:\n[ ][ ]{_MEMBER})*+ (?P<members>)
    | "(?:(?:[^"\\\n]|\\.)*+" (?P<string>) | .* (?P<unclosed>))
    | '(?:(?:[^'\\\n]|\\.)*+' (?P<quoted>) | .* (?P<unquoted>))
    | Tuple(?<!\wTuple)\[\] (?P<tuple>)
    | \.(?:(?<!\d\.)|(?<=\w\d\.))(?:{_KEYWORDS})\b
    | \n[ ][ ](?:{_KEYWORDS})(?=[ ]:[ ])
    | {_UNUSED_KEYWORDS}
    """,
    re.VERBOSE | re.MULTILINE,
)
_SIGNATURE = re.compile(r"^ *def (?:.*,\n)++.*", re.MULTILINE)
# The old printer took a byte above 127 as negative, so its octal digits count down from "0".
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|[./0][)-0]{2}|.)")
_SIMPLE_ESCAPES = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))


def parse(text: str, record: str) -> ast.Module:
    try:
        with warnings_ignored():
            return ast.parse(_SPELLINGS.sub(_respell, _SIGNATURE.sub(_order_defaults, text)))
    except (SyntaxError, ValueError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        cause = error.msg if isinstance(error, SyntaxError) else str(error)
        raise CodeError(
            f"the code in {record}{line} cannot be parsed: {cause}", WEIGHTS_ADVICE
        ) from None
    except (RecursionError, MemoryError):
        raise LimitError(f"the code in {record} is too large or too deep", WEIGHTS_ADVICE) from None


def parse_type(text: str) -> ast.expr | None:
    """The text of an attribute's type, or None if it is no expression."""
    try:
        body = parse(text.strip(), "a type").body
    except (CodeError, LimitError):
        return None
    return body[0].value if len(body) == 1 and isinstance(body[0], ast.Expr) else None


def spelled(name: str) -> str:
    """A name as the file spelled it."""
    return name.removesuffix(_MARK)


def unparse(node: ast.AST) -> str:
    return ast.unparse(node).replace(_MARK, "")


def dotted(node: ast.expr) -> list[str] | None:
    """The parts of `a.b.c`."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr.removesuffix(_MARK))
        node = node.value
    return [node.id, *reversed(parts)] if isinstance(node, ast.Name) else None


def _order_defaults(signature: re.Match[str]) -> str:
    """Drop the defaults before a parameter that has none, as 1.4 left out those of lists."""
    lines = signature[0].split("\n")
    last = max((number for number, line in enumerate(lines) if "=" not in line), default=0)
    earlier = [line.partition("=")[0] + "," if "=" in line else line for line in lines[:last]]
    return "\n".join(earlier + lines[last:])


def _respell(match: re.Match[str]) -> str:
    text = match[0]
    match match.lastgroup:
        case "comment":
            return ""
        case "declaration":  # the reader has taken these, whose names are not escaped
            return "\n  pass"
        case "members":  # likewise, and they are most of a traced module's class
            return "(Module):\n  pass" + "\n" * (text.count("\n") - 1)
        case "string" | "quoted" if "\\" in text:
            return ascii(_ESCAPE.sub(_unescape, text[1:-1].encode()).decode())
        case "tuple":
            return "Tuple[()]"
        case None:  # a keyword
            return text + _MARK
    return text


def _unescape(match: re.Match[bytes]) -> bytes:
    code = match[1]
    if len(code) == 1:
        return bytes([_SIMPLE_ESCAPES.get(code[0], code[0])])
    high, middle, low = (digit - ord("0") for digit in code)
    return bytes([(high * 64 + middle * 8 + low) % 256])
