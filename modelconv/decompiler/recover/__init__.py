"""Finds the layers and blocks that a trace or the script compiler flattened."""
