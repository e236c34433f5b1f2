"""What the recipes on a sentence encoder share: its pooling, and a folder for sentence-transformers."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from zoo_core import Setup, UserError, say
from zoo_text.pretrained import Pretrained
from zoo_text.recipe import TextRecipe


class SentenceRecipe(TextRecipe):
    defaults: ClassVar[Mapping[str, Any]] = {
        **TextRecipe.defaults,
        "train.init_from": "sentence-transformers/all-MiniLM-L6-v2",
    }

    pooling: Literal["", "cls", "mean"] = ""
    """A text's vector is the last layer at [CLS], or its mean. Unset, it follows the weights, or else is the mean."""
    normalize: bool = False
    """Scale each vector to length 1. Unset, it follows the weights."""

    def follow_pooling(self, setup: Setup, start: Pretrained | None) -> None:
        if start:
            start.sentence_model.check_whole()
        try:
            stated = start.pooling() if start else {}
        except UserError:
            if not self.pooling:
                raise
            stated = {}
        if start and not (stated or self.pooling):
            say(f"{start.name} does not say how a text becomes a vector, so the mean of its last layer is taken.")
        if not (start and stated):
            setup.prefer({"recipe.pooling": "mean"}, f"the recipe {setup.config.name}")
            return
        length = {} if start.is_run or setup.config.preset else {"data.max_length": start.max_length(512)}
        setup.prefer(stated | length, start.source)
