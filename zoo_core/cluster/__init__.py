"""Data parallelism on MindSpore's own launcher and collectives."""
