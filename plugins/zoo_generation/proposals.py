"""The options that a new run takes from its model and its data, unless the user has set them."""

import math

from zoo_core import Setup, Splits, UserError, evenly_spaced
from zoo_generation.tokenizer.tokenizer import GenerativeTokenizer

_EXAMPLES_FOR_LENGTHS = 2000
_SHORTEST_LIMIT, _LONGEST_IMPORTED = 64, 8192
_FEWEST_SCORED, _TRAINED_FOR_ONE_SCORED = 256, 5


def fit_max_length(setup: Setup) -> None:
    length = setup.config.value("data.max_length")
    if setup.given("data.max_length") and "positions" in setup.config.model.training_options:  # such as T5's
        setup.prefer({"model.positions": max(length, setup.config.value("model.positions"))}, "data.max_length")
    positions = setup.config.value("model.positions")
    if setup.given("data.max_length") and length > positions:
        raise UserError(
            f"The model takes at most {positions:,} tokens. Give --set data.max_length={positions} or less."
        )
    longest = max(length, _LONGEST_IMPORTED) if setup.importing else length
    setup.prefer({"data.max_length": min(longest, positions)}, "the model's positions")


def choose_raw(setup: Setup, tokenizer: GenerativeTokenizer) -> None:
    """A model that has never seen a conversation continues its input."""
    earlier = setup.start.options if setup.start else None
    is_base = earlier["recipe.raw"] if earlier else setup.start is None or not tokenizer.has_own_template
    learns_answers = not (setup.importing or setup.config.value("data.text"))
    setup.prefer({"recipe.raw": is_base and not learns_answers}, "the model and its data")


def fit_max_tokens(setup: Setup, data: Splits, tokenizer: GenerativeTokenizer) -> None:
    """A model that has learned little may never stop, so the limit is twice the longest of the answers."""
    preset = setup.config.recipe.presets.get(setup.config.preset, {})
    if setup.config.value("data.text") or "recipe.max_tokens" in preset:
        return
    answers = (example.answer for example in evenly_spaced(data.train, _EXAMPLES_FOR_LENGTHS))
    longest = max((len(tokenizer.encode(answer)) for answer in answers), default=0)
    limit = min(max(2 * longest, _SHORTEST_LIMIT), setup.config.value("data.max_length"))
    setup.prefer({"recipe.max_tokens": limit}, "the lengths of the training answers")


def bound_scoring(setup: Setup, data: Splits) -> None:
    """Writing an answer costs about as much as training on it, so far fewer rows are scored than are trained on."""
    train = setup.config.train
    rows = max(sum(map(len, data.train.chunks())), 1)
    examples = train.steps * train.global_batch if train.steps else (train.epochs or 1) * rows
    if train.budget and not train.steps:
        sample = evenly_spaced(data.train, _EXAMPLES_FOR_LENGTHS)
        size = sum(len(each.answer) + sum(len(turn.content) for turn in each.turns) for each in sample) / len(sample)
        examples = min(examples, math.ceil(train.budget * 4 / size))  # a token has about four characters
    between = rows if train.eval_every is None else train.eval_every * train.global_batch or examples
    scored = max(min(between, examples) // _TRAINED_FOR_ONE_SCORED, _FEWEST_SCORED)
    setup.prefer({"train.eval_rows": scored}, "the length of the training")
