"""A run on disk, and using the model that it holds."""
