"""From scores to a tested circuit: its components, its wiring, its variables and its origin."""
