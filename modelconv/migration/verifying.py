"""Compares a new output with its source, before it gets its name."""

import inspect
from pathlib import Path

from modelconv.api.formats import Format
from modelconv.errors import NotRunError, UnsupportedError
from modelconv.migration.options import Recipe


def verified(source: Path, output: Path, to: Format, recipe: Recipe) -> tuple[str, tuple[str, ...]]:
    """What was compared, and the warnings. An output that differs is refused."""
    from modelconv.api.verify import verify  # which imports torch
    from modelconv.verification.weights import FOLDED

    parameters = inspect.signature(verify).parameters
    options = {name: value for name, value in recipe.options.items() if name in parameters}
    is_moved = to.holds_code and "map_location" in recipe.options
    try:
        report = verify(source, output, run=to.holds_code and not is_moved, **options)
    except NotRunError as error:
        return "weights", (f"only its weights were verified: {error.cause}",)
    if not report.ok:
        cause = f"its output does not match it: {report.differences[0]}"
        raise UnsupportedError(cause, "Convert it alone, and `verify --run` lists the differences.")
    moved = ("only its weights were verified: with --device, nothing is run",) * is_moved
    # The run has judged the weights that an exporter folded.
    warnings = (text for text in report.warnings if FOLDED not in text)
    return "run" if report.ran else "weights", (*warnings, *moved)
