"""Image classification: what the recipes of VGG, MobileNet and any other image network share."""

from zoo_vision.adapters.pytorch import TimmAdapter, TorchvisionAdapter
from zoo_vision.adapters.transformers import TransformersImageAdapter
from zoo_vision.recipe import ImageRecipe

__all__ = ["ImageRecipe", "TimmAdapter", "TorchvisionAdapter", "TransformersImageAdapter"]
