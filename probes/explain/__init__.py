"""What a model's parts read, hold and write."""
