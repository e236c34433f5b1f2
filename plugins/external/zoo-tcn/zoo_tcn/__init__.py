"""Binary classification of sequences for zoo, with a temporal convolutional network."""
