"""Generative models as transformers saves them."""
