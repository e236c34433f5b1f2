"""Pretraining: masked words and the next sentence."""
