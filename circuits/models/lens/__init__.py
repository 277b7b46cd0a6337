"""All that knows TransformerLens, and the adapter through which the rest reads a model."""
