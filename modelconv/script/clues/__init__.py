"""Reads the dtypes, ranks and sizes of the inputs off the code."""

# These two fill the table in `uses`.
from modelconv.script.clues import layers, views  # noqa: F401
from modelconv.script.clues.knowledge import MOST_AXES, Clues, Knowledge
from modelconv.script.clues.tracing import find_clues, item_name

__all__ = ["MOST_AXES", "Clues", "Knowledge", "find_clues", "item_name"]
