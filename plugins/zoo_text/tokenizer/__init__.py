"""From text to token ids: reading, learning and storing a tokenizer."""
