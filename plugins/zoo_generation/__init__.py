"""Recipes that fine-tune and run generative models. Other packages may use these names; the modules are private."""

from zoo_generation.adapters.base import GenerativeAdapter

__all__ = ["GenerativeAdapter"]
