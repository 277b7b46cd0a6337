"""From a name, a folder or a model in memory to a subject of study."""
