"""Circuits of whole heads and MLPs: the search, its test and its wiring."""
