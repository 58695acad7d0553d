"""All that is known of each operator: its record, its schemas, and how a call picks one."""

import re

QUANTIZED = re.compile(r"quantized::\w+|aten::((de)?quantize(_\w+)?|quantized_\w+|fbgemm_\w+)")


def qualified(name: str) -> str:
    """The name with its namespace, which is `aten` where it has none."""
    return name if "::" in name else f"aten::{name}"


def per_rank(names: str) -> str:
    """The operator names with each `#` as 1, 2 and 3."""
    return " ".join(dict.fromkeys(name.replace("#", n) for name in names.split() for n in "123"))


def axes_in(name: str) -> int:
    """The 2 of `max_pool2d`."""
    return next(int(char) for char in name if char.isdigit())
