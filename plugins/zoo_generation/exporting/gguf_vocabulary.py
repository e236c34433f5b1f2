"""A Hugging Face tokenizer in the terms of llama.cpp, which has its own code for a few kinds of them."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import tokenizers

from zoo_core import UserError
from zoo_generation.tokenizer.foreign import QWEN_WORDS

if TYPE_CHECKING:
    from gguf import GGUFWriter

_LLAMA_WORDS = QWEN_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|")  # up to three digits make a word
# llama.cpp knows the rules of a byte-level BPE by a name. The key is how it splits, and whether it has `ignore_merges`.
_PRE_TOKENIZERS: Mapping[tuple[tuple[str | None, ...], bool], str] = {
    (("words",), False): "gpt-2",
    (("digits", "words"), False): "smollm",
    ((QWEN_WORDS, "bytes"), False): "qwen2",
    ((_LLAMA_WORDS, "bytes"), True): "llama-bpe",
}
_UNUSED_SCORE = -1e9

Part = Mapping[str, Any]
"""A part of `tokenizer.json`."""


@dataclass(frozen=True)
class Kind:
    """Which of llama.cpp's tokenizers does the same."""

    model: str
    pre_tokenizer: str = "default"
    space_prefix: str = "never"
    """Whether a space is put before the `first` text, `always` after a special token too, or `never`."""


def kind_of(tokenizer: Part) -> Kind:
    """Raises UserError for a tokenizer whose ids llama.cpp would not reproduce."""
    model, normalizers = tokenizer["model"], _parts(tokenizer["normalizer"], "normalizers")
    splitters = _parts(tokenizer["pre_tokenizer"], "pretokenizers")
    normalizing, splitting = ([part["type"] for part in parts] for parts in (normalizers, splitters))
    metaspace = splitters[-1] if splitting[-1:] == ["Metaspace"] else None
    if model["type"] == "Unigram" and metaspace and not model["byte_fallback"]:
        if set(splitting) <= {"WhitespaceSplit", "Metaspace"} and all(map(_is_sentencepieces, normalizers)):
            return Kind("t5", space_prefix=metaspace["prepend_scheme"])
    elif model["type"] == "BPE" and not (model["continuing_subword_prefix"] or model["end_of_word_suffix"]):
        if not model["byte_fallback"]:
            name = _PRE_TOKENIZERS.get((tuple(map(_rule_of, splitters)), model["ignore_merges"]))
            if name and normalizing in ([], ["NFC"]):
                return Kind("gpt2", name)
        elif normalizing == ["Prepend", "Replace"] and not splitters:
            return Kind("llama", space_prefix="always")
        elif not normalizers and splitting == ["Metaspace"] and metaspace and not metaspace["split"]:
            return Kind("llama", space_prefix=metaspace["prepend_scheme"])
    raise UserError(
        f"llama.cpp has no tokenizer like this model's ({', '.join([*normalizing, *splitting, model['type']])}), and "
        "would read its texts as other tokens. Use --format huggingface or onnx."
    )


def _parts(part: Part | None, key: str) -> list[Part]:
    if part is None:
        return []
    return [inner for each in part[key] for inner in _parts(each, key)] if part["type"] == "Sequence" else [part]


def _is_sentencepieces(normalizer: Part) -> bool:
    """SentencePiece maps characters by a table, and drops repeated spaces and those at the ends."""
    return normalizer["type"] in ("Precompiled", "Strip") or normalizer.get("pattern") == {"Regex": " {2,}"}


def _rule_of(splitter: Part) -> str | None:
    match splitter:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return "words" if splitter["use_regex"] else "bytes"
        case {"type": "Digits", "individual_digits": True}:
            return "digits"
        case {"type": "Split", "behavior": "Isolated", "invert": False}:
            return splitter["pattern"].get("Regex")
    return None


def add_vocabulary(writer: GGUFWriter, tokenizer: tokenizers.Tokenizer, rows: int) -> Kind:
    """Writes the tokens, and how a text is split into them. The word table has `rows`, which may be more."""
    from gguf import TokenType

    parts = json.loads(tokenizer.to_str())
    kind, model = kind_of(parts), parts["model"]
    tokens, types = [f"[PAD{number}]" for number in range(rows)], [TokenType.UNUSED] * rows
    for token, number in tokenizer.get_vocab(with_added_tokens=False).items():
        is_byte = kind.model == "llama" and len(token) == 6 and token.startswith("<0x")
        tokens[number], types[number] = token, TokenType.BYTE if is_byte else TokenType.NORMAL
    for number, added in tokenizer.get_added_tokens_decoder().items():
        tokens[number] = added.content
        types[number] = TokenType.CONTROL if added.special else TokenType.USER_DEFINED
    unknown = tokenizer.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
    if unknown is not None and kind.model != "gpt2":
        types[unknown] = TokenType.UNKNOWN
        writer.add_unk_token_id(unknown)

    writer.add_tokenizer_model(kind.model)
    writer.add_tokenizer_pre(kind.pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_add_space_prefix(kind.space_prefix == "always")
    # For some names of pre-tokenizers, llama.cpp would drop the spaces before an answer's punctuation.
    writer.add_bool("tokenizer.ggml.clean_spaces", False)
    if kind.model == "gpt2":
        writer.add_token_merges([" ".join(pair) for pair in model["merges"]])
    elif kind.model == "llama":
        writer.add_token_scores(_scores_of_merges(model["merges"], tokens))
    else:
        scores = [float(score) for _, score in model["vocab"]]
        writer.add_token_scores(scores + [_UNUSED_SCORE] * (rows - len(scores)))
        _add_normalizers(writer, parts)
    return kind


def _scores_of_merges(merges: Sequence[Sequence[str]], tokens: Sequence[str]) -> list[float]:
    """SentencePiece joins the pair whose result has the highest score, where `tokenizers` takes the earliest merge."""
    ranks: dict[str, int] = {}
    for rank, pair in enumerate(merges):
        ranks.setdefault("".join(pair), rank)
    return [-float(ranks[token]) if token in ranks else _UNUSED_SCORE for token in tokens]


def _add_normalizers(writer: GGUFWriter, tokenizer: Part) -> None:
    normalizers = {part["type"]: part for part in _parts(tokenizer["normalizer"], "normalizers")}
    splitters = [part["type"] for part in _parts(tokenizer["pre_tokenizer"], "pretokenizers")]
    writer.add_remove_extra_whitespaces("WhitespaceSplit" in splitters or "Replace" in normalizers)
    if "Precompiled" in normalizers:
        writer.add_precompiled_charsmap(base64.b64decode(normalizers["Precompiled"]["precompiled_charsmap"]))
