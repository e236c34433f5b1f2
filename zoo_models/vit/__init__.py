"""The Vision Transformer, and DINOv2."""
