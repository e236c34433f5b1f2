"""Dialogue for zoo: PLATO, a plain generator, and a next-sentence ranker."""
