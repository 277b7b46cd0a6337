"""Samples, estimates and tables of effects."""
