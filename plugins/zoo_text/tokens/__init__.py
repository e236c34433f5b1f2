"""Any network on token ids: its vocabulary and word vectors, its padded batches, its heads and its recipe."""
