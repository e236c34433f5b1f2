"""A run on disk or in a bucket: its options, its checkpoints and its format."""
