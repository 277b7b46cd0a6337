"""Grids of training runs: reading one, costing it, running it and tabling the results."""
