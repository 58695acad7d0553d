"""The search for an input on which a model runs, and what it finds out on the way."""
