"""MLP truth tables: which Boolean function of the task's variables does each unit hold?"""

from probes.measures.truth_table.probe import run

__all__ = ["run"]
