"""Recipes that fine-tune and run generative models. Other packages may use these names; the modules are private."""

from zoo_generation.adapters.base import GenerativeAdapter, adapter_for
from zoo_generation.recipes import Chat, GenerativeRecipe, TextToText
from zoo_generation.text_decoding import TextDecoding

__all__ = ["Chat", "GenerativeAdapter", "GenerativeRecipe", "TextDecoding", "TextToText", "adapter_for"]
