"""The shortest way to a recipe: a network and a loss over arrays."""

from zoo_arrays.recipe import ArrayRecipe

__all__ = ["ArrayRecipe"]
