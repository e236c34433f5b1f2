"""Reads the tokenizer that comes with a model from elsewhere, as transformers' AutoTokenizer does.

Each of its classes takes only the vocabulary from the files, and has the other steps in its code.
"""

import base64
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tokenizers

from zoo_core import UserError, Weights, text_files
from zoo_text import tokenizer_files

Settings = dict[str, Any]

QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_KIND_OF_MODEL = {"gpt2": "GPT2", "qwen2": "Qwen2", "qwen3": "Qwen2", "t5": "T5", "bart": "Bart", "marian": "Marian"}
_END = "<|endoftext|>"
_T5_NAMES = {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
_BART_NAMES = _T5_NAMES | {"bos_token": "<s>", "cls_token": "<s>", "sep_token": "</s>", "mask_token": "<mask>"}
_NAMES = {
    "GPT2": {"bos_token": _END, "eos_token": _END, "unk_token": _END},
    "Qwen2": {"eos_token": _END, "unk_token": _END, "pad_token": _END},
    "Llama": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    "T5": _T5_NAMES,
    "Marian": _T5_NAMES,
    "Bart": _BART_NAMES,
    "Roberta": _BART_NAMES,
}
_BYTE_LEVEL_KINDS = ("GPT2", "Qwen2", "Bart", "Roberta")
_SENTENCEPIECE_FILES = {"T5": "spiece.model", "Llama": "tokenizer.model"}
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
_CONTROL_PIECE, _USER_PIECE = 3, 4


def kind_of(weights: Weights, settings: Settings, config: Settings) -> str:
    """Returns the name of the tokenizer's class, without `Tokenizer`."""
    if settings.get("auto_map"):
        raise UserError(
            f"The tokenizer of {weights.name} has code of its own (auto_map), which zoo does not run. "
            "Give a model whose tokenizer.json describes all of its tokenizer."
        )
    if stated := settings.get("tokenizer_class") or config.get("tokenizer_class"):
        return str(stated).removesuffix("Fast").removesuffix("Tokenizer")
    if config.get("model_type") == "llama" and not weights.file("tokenizer.json"):
        return "Llama"
    return _KIND_OF_MODEL.get(config.get("model_type", ""), "")


def marker_names(kind: str, settings: Settings) -> dict[str, str]:
    """Returns the spelling of `eos_token` and the like, with the class's defaults."""
    return tokenizer_files.marker_names(_NAMES.get(kind, {}) | settings)


def read_pipeline(weights: Weights, kind: str, settings: Settings, added: Settings) -> tokenizers.Tokenizer:
    """Reads any tokenizer but Marian's."""
    names = marker_names(kind, settings)
    try:
        file, saved = _read_vocabulary(weights, kind, settings)
        if kind == "T5" and not settings.get("additional_special_tokens"):
            settings = settings | {"additional_special_tokens": _sentinels(settings)}
        backend = tokenizer_files.assemble(saved | _steps(kind, saved, settings), settings, added, names, file)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"The files of {weights.name} are not a tokenizer's ({error!r}). Download or copy them again."
        ) from error
    if kind == "T5":
        set_frame(backend, None, names["eos_token"])
    elif kind in ("Bart", "Roberta"):
        set_frame(backend, names["cls_token"], names["sep_token"])
    elif file.name != "tokenizer.json":
        first = names.get("bos_token") if settings.get("add_bos_token") else None
        set_frame(backend, first, names.get("eos_token") if settings.get("add_eos_token") else None)
    return backend


def set_frame(backend: tokenizers.Tokenizer, first: str | None, last: str | None) -> None:
    """Sets the markers that go around a whole text."""
    markers = [(token, backend.token_to_id(token)) for token in dict.fromkeys((first, last)) if token]
    one, other = ([part for part in (first, text, last) if part] for text in ("$A", "$B"))
    backend.post_processor = tokenizers.processors.TemplateProcessing(one, one + other, markers)


def make_special(backend: tokenizers.Tokenizer, tokens: Iterable[str]) -> None:
    """Makes special tokens of those that have a role, though a file may list them as ordinary ones."""
    added = {token.content: token for token in backend.get_added_tokens_decoder().values()}
    backend.add_special_tokens([added.get(token, token) for token in tokens])


def read_template(weights: Weights, settings: Settings) -> str | None:
    """Returns the chat template for a conversation without tools, if the model has one."""
    if file := weights.file("chat_template.jinja"):
        # Jinja drops one line feed at the end, and `read_text` has dropped it already.
        text = text_files.read_text(file)
        return text + "\n" if text.endswith("\n") else text
    template = settings.get("chat_template")
    try:
        if isinstance(template, list):
            template = {entry["name"]: entry["template"] for entry in template}
        if isinstance(template, dict):
            template = template["default"]
    except (KeyError, TypeError):
        template = False
    if template is not None and not isinstance(template, str):
        raise UserError(
            f"The chat_template in the tokenizer_config.json of {weights.name} is neither a text nor a list with one "
            "named `default`. Put the template to use into chat_template.jinja, in a copy of the model's folder."
        )
    return template or None


def _read_vocabulary(weights: Weights, kind: str, settings: Settings) -> tuple[Path, Settings]:
    """Returns the main file, and what a tokenizer.json would hold."""
    if file := weights.file("tokenizer.json"):
        return file, tokenizer_files.read_object(file)
    if kind in _SENTENCEPIECE_FILES and (file := weights.file(_SENTENCEPIECE_FILES[kind])):
        return file, _of_sentencepiece(file, kind, settings)
    if kind in _BYTE_LEVEL_KINDS and (file := weights.file("vocab.json")) and (merges := weights.file("merges.txt")):
        lines = [line for line in text_files.read_lines(merges) if line and not line.startswith("#version")]
        return file, {"model": {"type": "BPE", "vocab": tokenizer_files.read_object(file), "merges": lines}}
    others = "vocab.json with merges.txt" if kind in _BYTE_LEVEL_KINDS else _SENTENCEPIECE_FILES.get(kind)
    raise UserError(
        f"{weights.name} has no tokenizer.json{f' and no {others}' if others else ''}. "
        "Save the model's tokenizer into its folder, with `save_pretrained` of transformers."
    )


def _of_sentencepiece(file: Path, kind: str, settings: Settings) -> Settings:
    from google.protobuf.message import DecodeError
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    try:
        proto = ModelProto.FromString(file.read_bytes())
    except DecodeError as error:
        raise UserError(f"{file} is not a SentencePiece model ({error}). Download or copy it again.") from error
    if not proto.pieces:
        raise UserError(f"{file} has no pieces. Download or copy it again.")
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": number, "content": piece.piece, "special": piece.type == _CONTROL_PIECE} | flags
        for number, piece in enumerate(proto.pieces)
        if piece.type == _CONTROL_PIECE or (piece.type == _USER_PIECE and kind == "Llama")
    ]
    if kind == "Llama":
        ids = {piece.piece: number for number, piece in enumerate(proto.pieces)}
        return {"added_tokens": added, "model": {"type": "BPE", "vocab": ids, "merges": _merges(ids)}}
    scores = [(piece.piece, piece.score) for piece in proto.pieces]
    scores += [(token, 0.0) for token in reversed(_sentinels(settings))]
    table = base64.b64encode(proto.normalizer_spec.precompiled_charsmap).decode()
    return {
        "added_tokens": added,
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": table} if table else None,
        "model": {"type": "Unigram", "vocab": scores, "unk_id": proto.trainer_spec.unk_id},
    }


def _merges(ids: dict[str, int]) -> list[tuple[str, str]]:
    """SentencePiece stores no merges: any two pieces join if their result is a piece, and the earliest result wins."""
    splits = ((piece[:place], piece[place:]) for piece in ids for place in range(1, len(piece)))
    return [(left, right) for left, right in splits if left in ids and right in ids]


def _sentinels(settings: Settings) -> list[str]:
    return [f"<extra_id_{number}>" for number in range(settings.get("extra_ids", 100))]


def _steps(kind: str, saved: Settings, settings: Settings) -> Settings:
    """Returns the parts of a tokenizer.json that a class replaces. Any other class follows the file."""
    if kind in _BYTE_LEVEL_KINDS:
        splitter = _BYTE_LEVEL | {"add_prefix_space": bool(settings.get("add_prefix_space"))}
        if kind != "Qwen2":
            return {"normalizer": None, "pre_tokenizer": splitter, "decoder": _BYTE_LEVEL}
        words = {"type": "Split", "pattern": {"Regex": QWEN_WORDS}, "behavior": "Isolated", "invert": False}
        splitter = {"type": "Sequence", "pretokenizers": [words, splitter | {"use_regex": False}]}
        return {"normalizer": {"type": "NFC"}, "pre_tokenizer": splitter, "decoder": _BYTE_LEVEL}
    if kind == "T5":
        normalizer = saved.get("normalizer") or {}
        tables = [step for step in normalizer.get("normalizers", [normalizer]) if step.get("type") == "Precompiled"]
        spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
        splitter = {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, spaces]}
        return {"normalizer": tables[0] if tables else None, "pre_tokenizer": splitter, "decoder": spaces}
    # Some models name Llama's class for a byte-level vocabulary.
    if kind == "Llama" and "ByteLevel" not in str([saved.get("pre_tokenizer"), saved.get("decoder")]):
        decoders: list[Settings] = [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
        ]
        scheme = "never"
        if settings.get("add_prefix_space") is not False:
            scheme = "always" if settings.get("legacy") else "first"
            decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
        return {
            "normalizer": None,
            "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False},
            "model": saved["model"] | {"fuse_unk": True, "byte_fallback": True},
            "decoder": {"type": "Sequence", "decoders": decoders},
        }
    return {}
