"""Ways to choose a circuit, and the one trial that tests whatever they return."""
