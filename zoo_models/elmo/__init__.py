"""ELMo: a character encoder under LSTMs in both directions."""
