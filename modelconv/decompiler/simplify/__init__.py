"""Brings methods into the plain form that the other passes look for."""
