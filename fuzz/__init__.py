"""Fuzzing harnesses. SECURITY.md says how to run them."""
