"""The typed tree of a model's code: its nodes and types, how to walk it, and its verifier."""
