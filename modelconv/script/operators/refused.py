"""The old operators that are refused, and why. A name that no old release had is refused too."""

from __future__ import annotations

import re

from modelconv.script.operators.schemas import is_old_name

# A reason, and a pattern for the whole names that it applies to.
REFUSED = (
    ("it reaches files", r"aten::(save|from_file)"),
    ("it calls Python", r"prim::(Ignored)?PythonOp"),
)


def refusal(name: str) -> str | None:
    """Why code may not call this operator, or None if it may."""
    for reason, pattern in REFUSED:
        if re.fullmatch(pattern, name):
            return reason
    return None if is_old_name(name) else "PyTorch 1.0 to 1.4 had no such operator"
