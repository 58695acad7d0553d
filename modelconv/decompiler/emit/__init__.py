"""Turns a plan into the text of model.py."""
