"""Rewrites that look at more than one call."""
