"""The typed tree of a model's code: its nodes and types, and how to walk it."""
