"""Compares a converted file with its source: its tensors, and what it computes."""
