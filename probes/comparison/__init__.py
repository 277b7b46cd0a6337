"""One study over several models: seeds, sizes, a run's snapshots or revisions on the Hub."""
