"""Rewrites that make a method read better and leave its meaning alone."""
