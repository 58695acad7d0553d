"""Turns the typed tree into one graph, by running the evaluator on tensors that have no values.

What is known beforehand is computed, and leaves no trace. The rest is recorded as steps, which
torch's exporters then replay. A branch or a loop that depends on the input becomes one step.
"""
