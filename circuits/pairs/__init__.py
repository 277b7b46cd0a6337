"""Users' prompt pairs: reading the file, auditing its tokens and posing it as a task."""
