"""Finds the few edges that reproduce a model's output on a task, and judges them exactly."""
