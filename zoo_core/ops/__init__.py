"""Fused CPU kernels: their C sources, their build, and their operators."""
