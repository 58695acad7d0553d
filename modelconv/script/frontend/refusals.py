"""The one message for code that is refused."""

from __future__ import annotations

from collections.abc import Iterable

from modelconv.errors import CodeError
from modelconv.frozen import frozen

WEIGHTS_ADVICE = "The weights can still be converted: use --to state-dict or --to safetensors."
_PLACES_SHOWN = 3


@frozen
class Offence:
    what: str
    reason: str
    line: int
    where: str = ""


def module_title(path: tuple[str, ...]) -> str:
    return f"module {'.'.join(path)}" if path else "the root module"


def refuse(offences: Iterable[Offence]) -> CodeError:
    places: dict[tuple[str, str], dict[str, None]] = {}
    for offence in offences:
        place = f"{offence.where}, line {offence.line}" if offence.line else offence.where
        places.setdefault((offence.what, offence.reason), {})[place] = None
    lines = ["the model's code is refused:"]
    for (what, reason), found in places.items():
        shown = list(found)[:_PLACES_SHOWN]
        if len(found) > len(shown):
            shown.append(f"{len(found) - len(shown)} more")
        # The file's own names are in these, and must not start a line of their own.
        line = f"  {what}: {reason} ({'; '.join(shown)})"
        lines.append(line if line.isprintable() else line.encode("unicode_escape").decode())
    return CodeError("\n".join(lines), WEIGHTS_ADVICE)
