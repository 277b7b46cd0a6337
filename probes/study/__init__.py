"""A model and its examples, loaded once: its options, its split, and the judge of circuits."""
