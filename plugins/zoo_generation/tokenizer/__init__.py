"""From text to the token ids of a generative model, and back."""
