"""ModernBERT as an encoder for every text task of zoo."""
