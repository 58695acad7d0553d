"""From the typed tree to Python for people.

plan.py holds the module tree, and passes.py lists the rewrites of simplify/, recover/ and polish/.
emit/ then writes the plan out, with spelling/ for the operators.
"""
