"""The vocabulary that everything else shares: graph, metrics, statistics and stored formats."""
