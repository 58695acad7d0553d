"""Operators in terms of others, where torch.export or ONNX cannot take them as they are.

A function takes every operand of its operator by position, and may give `NotImplemented`.
"""
