"""TinyBERT: a small BERT that learns the hidden states, attention and outputs of a large one."""
