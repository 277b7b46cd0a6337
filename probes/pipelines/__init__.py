"""Whole commands, from options to results."""
