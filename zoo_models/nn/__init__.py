"""Layers, losses and decoding that the architectures share."""
