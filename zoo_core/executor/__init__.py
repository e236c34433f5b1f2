"""Runs a loaded network: records its steps once, and then runs those without Python or MindSpore in between."""
