"""How each operator is written in Python."""
