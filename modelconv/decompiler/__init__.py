"""From the typed tree to Python for people.

plan.py holds the module tree; recover/ and polish/ rewrite it; spelling/ and emit/ write it out.
"""
