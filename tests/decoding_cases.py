"""The cases of tests/fixtures/decoded.json. The script that writes it imports this too."""

from seeded import rng

PROMPTS = [rng(f"prompt {length}").randint(3, 12, length).tolist() for length in (1, 2, 3, 4, 5, 6)]
_BART = {"forced_bos_token_id": 1, "forced_eos_token_id": 2, "min_length": 5, "max_length": 12}
_BART |= {"no_repeat_ngram_size": 3, "length_penalty": 2.0, "early_stopping": True}
_MARIAN = {"bad_words_ids": [[0], [7], [2]], "forced_eos_token_id": 2, "max_length": 10, "renormalize_logits": True}
_TEN = {"max_new_tokens": 10}
CASES = {
    "greedy": ("llama", _TEN),
    "penalty": ("gpt2", _TEN | {"repetition_penalty": 1.6, "min_new_tokens": 4}),
    "ngrams": ("llama", _TEN | {"no_repeat_ngram_size": 2, "eos_token_id": [2, 5]}),
    "suppressed": ("t5", _TEN | {"suppress_tokens": [0, 4], "begin_suppress_tokens": [3, 5, 6, 7, 8]}),
    "forced": ("bart", _BART | {"begin_suppress_tokens": [3, 5, 6, 7, 8]}),
    "bart": ("bart", _BART | {"num_beams": 4}),
    "marian": ("marian", _MARIAN | {"num_beams": 3, "repetition_penalty": 1.5}),
    "beam": ("t5", _TEN | {"num_beams": 2, "eos_token_id": [2, 5, 9], "no_repeat_ngram_size": 2}),
    "early": ("llama", _TEN | {"num_beams": 2, "eos_token_id": [2, 5, 9], "early_stopping": True}),
    "late": ("llama", _TEN | {"num_beams": 2, "eos_token_id": [2, 5, 9]}),
    "never": ("llama", _TEN | {"num_beams": 2, "eos_token_id": [2, 5, 9], "early_stopping": "never"}),
    "short": ("gpt2", _TEN | {"num_beams": 9, "length_penalty": -0.5, "min_new_tokens": 2, "repetition_penalty": 1.3}),
}
"""Each is a seeded model of generators.json, and fields for its generation_config.json."""
ARTICLE = (
    "The harbour bridge reopened on Monday after eleven months of repairs, two months later than planned. Engineers "
    "replaced four hundred steel cables and rebuilt the northern ramp, which a cargo ship had struck in a storm. The "
    "work cost 38 million euros, of which the shipping company will pay half. Buses and bicycles may cross from today, "
    "but lorries must wait until the spring, when the last load tests will be finished. Shop owners on the island said "
    "that their takings had fallen by a third during the closure, and have asked the city for help."
)
PUBLISHED = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": (["Name three rivers.", "What is 7 times 8?"], {"max_new_tokens": 12}),
    "google-t5/t5-small": (
        ["translate English to German: The house is small.", f"summarize: {ARTICLE}"],
        {"max_new_tokens": 20, "num_beams": 4},
    ),
    "facebook/bart-large-cnn": ([ARTICLE], {}),
}
"""Texts for models on the hub, and what is changed of their own generation_config.json."""


def generation_config(reference, fields):
    tokens = {name: value for name, value in reference["config"].items() if name.endswith("_token_id")}
    return {name: value for name, value in tokens.items() if not name.startswith("forced")} | fields
