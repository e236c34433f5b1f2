"""Reads the files that describe a tokenizer, as transformers' AutoTokenizer does. What it cannot follow, it refuses."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken, pre_tokenizers

from zoo_core import UserError, text_files

__all__ = ["assemble", "marker_names", "read_object", "with_older_files"]

VOCAB, PIPELINE, SETTINGS = "vocab.txt", "tokenizer.json", "tokenizer_config.json"
MARKERS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
BERT_NAMES = dict(zip(("pad_token", "unk_token", "cls_token", "sep_token", "mask_token"), MARKERS, strict=True))
NORMALIZER_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_MAX_TOKENS = 10_000_000
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# Other classes have code of their own, such as a segmenter for Japanese, that no file describes.
_BERT_CLASSES = ("BertTokenizer", "ElectraTokenizer", "DistilBertTokenizer")
_ROBERTA_CLASSES = ("RobertaTokenizer", "XLMRobertaTokenizer", "MPNetTokenizer")
_FILE_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend", *_ROBERTA_CLASSES)
_WITHOUT_SEGMENTS = ("DistilBertTokenizer", "TokenizersBackend", *_ROBERTA_CLASSES)
_ROBERTA_NAMES = dict(zip(BERT_NAMES, ("<pad>", "<unk>", "<s>", "</s>", "<mask>"), strict=True))

Files = Callable[[str], Path | None]
Settings = dict[str, Any]


def read_object(file: Path | None) -> Settings:
    """Read a file of settings, which need not be there."""
    settings = text_files.read_json(file) if file else {}
    if not isinstance(settings, dict):
        raise UserError(f"{file} does not hold a JSON object. Download or copy it again.")
    return settings


def read_model_tokenizer(file: Files, source: str, kind: str | None) -> tuple[tokenizers.Tokenizer, Settings] | None:
    """The tokenizer that comes with some weights, and its settings. `kind` is the class that config.json names."""
    settings = read_object(file(SETTINGS))
    kind = str(settings.get("tokenizer_class") or kind or "BertTokenizer").removesuffix("Fast")
    if kind not in (*_BERT_CLASSES, *_FILE_CLASSES) or settings.get("auto_map"):
        raise UserError(
            f"{source} has the tokenizer_class {kind}, whose code zoo does not have. "
            f"Give a model with one of: {', '.join((*_BERT_CLASSES, *_FILE_CLASSES))}."
        )
    main = file(PIPELINE) or (file(VOCAB) if kind in _BERT_CLASSES else None)
    if main is None and kind in _FILE_CLASSES:
        raise UserError(f"{source} has no {PIPELINE}. Save its tokenizer again with transformers, which writes one.")
    if main is None:
        return None
    settings, added = with_older_files(file, settings)
    if kind in _WITHOUT_SEGMENTS:
        settings.setdefault("model_input_names", ["input_ids", "attention_mask"])
    if kind in _FILE_CLASSES:
        settings = {name: value for name, value in settings.items() if name not in NORMALIZER_SETTINGS}
    if kind in _ROBERTA_CLASSES:
        settings = _ROBERTA_NAMES | ({"unk_token": "[UNK]"} if kind == "MPNetTokenizer" else {}) | settings
    backend, kept = read_tokenizer(main, settings, added, is_bert=kind in _BERT_CLASSES)
    # These two classes take the first step from their settings, whatever the file says.
    if kind == "RobertaTokenizer":
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=bool(settings.get("add_prefix_space")))
    elif kind == "XLMRobertaTokenizer":
        spaces = pre_tokenizers.Metaspace(prepend_scheme="always" if settings.get("add_prefix_space", 1) else "never")
        backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), spaces])
    return backend, kept


def with_older_files(file: Files, settings: Settings) -> tuple[Settings, Mapping[str, int]]:
    """Complete tokenizer_config.json from the two files that it has replaced. Also give the added tokens' ids."""
    if "added_tokens_decoder" in settings:
        return settings, {}
    return settings | read_object(file("special_tokens_map.json")), read_object(file("added_tokens.json"))


def marker_names(settings: Settings) -> dict[str, str]:
    """Give the spelling of each token that has a role in the settings, such as `eos_token`."""
    return {
        role: _content(token)
        for role, token in settings.items()
        if role.endswith("_token") and isinstance(token, str | dict)
    }


def read_tokenizer(
    file: Path, settings: Settings, added: Mapping[str, int], *, is_bert: bool
) -> tuple[tokenizers.Tokenizer, Settings]:
    """Read a `vocab.txt` or a `tokenizer.json`. BERT's own tokenizer fills in whatever they leave open."""
    try:
        names = (BERT_NAMES if is_bert else {}) | marker_names(settings)
        if ".json" in file.suffixes[-2:]:
            saved = read_object(file)
        else:
            saved = _of_tokens([line.strip(" \t") for line in text_files.read_text(file).rstrip(" \t\n").split("\n")])
        if "Left" in (str(settings.get("truncation_side")).title(), (saved.get("truncation") or {}).get("direction")):
            raise UserError(
                f"{file} is set to cut the start off a long text (truncation_side), and zoo cuts the end. "
                "Give a model that cuts on the right."
            )
        if is_bert and saved["model"].get("type", "WordPiece") == "WordPiece":
            saved = _as_bert(saved, settings, names, file)
        backend = assemble(saved, settings, added, names, file)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{file} or its settings are not a tokenizer's ({error!r}). Copy them again.") from error
    kept = {name: settings[name] for name in ("model_input_names", "split_special_tokens") if name in settings}
    return backend, {role: name for role, name in names.items() if backend.token_to_id(name) is not None} | kept


def assemble(
    saved: Settings, settings: Settings, added: Mapping[str, int], names: Mapping[str, str], file: Path
) -> tokenizers.Tokenizer:
    """Build a tokenizer from the parts of a `tokenizer.json`, with the added tokens of all its files."""
    if saved["model"].get("dropout"):
        raise UserError(f"{file} has a dropout, which would split a text differently each time. Set it to null.")
    backend = _backend_of(saved, file)
    _add_tokens(backend, saved.get("added_tokens", ()), settings, added, names, file)
    return backend


def bert_tokenizer(tokens: Sequence[str], *, lowercase: bool) -> tokenizers.Tokenizer:
    saved = _as_bert(_of_tokens(tokens), {"do_lower_case": lowercase}, BERT_NAMES, Path(VOCAB))
    backend = _backend_of(saved, Path(VOCAB))
    backend.add_special_tokens(list(MARKERS))
    return backend


def has_capitals(tokens: Iterable[str]) -> bool:
    return any(token.isascii() and token.isalpha() and not token.islower() for token in tokens)


def _of_tokens(tokens: Sequence[str]) -> Settings:
    return {"model": {"vocab": {token: number for number, token in enumerate(tokens)}}}


def _as_bert(saved: Settings, settings: Settings, names: Mapping[str, str], file: Path) -> Settings:
    """Where nothing says, a vocabulary with no capitals is lower-case."""
    ids = saved["model"]["vocab"]
    if not all(isinstance(number, int) and 0 <= number < _MAX_TOKENS for number in ids.values()):
        raise ValueError("an id is out of range")
    if absent := [names[role] for role in ("unk_token", "cls_token", "sep_token") if names[role] not in ids]:
        raise UserError(f"{file} is not a BERT vocabulary: it lacks {absent[0]}. It needs one token on each line.")
    # A repeated token leaves an id unused, and `tokenizers` cannot store a vocabulary with a gap.
    ids = ids | {f"[gap{number}]": number for number in set(range(max(ids.values()))) - set(ids.values())}
    model = {"unk_token": names["unk_token"], "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    normalizer = saved.get("normalizer", {})
    if normalizer is not None and normalizer.get("type", "BertNormalizer") == "BertNormalizer":
        usual = {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True, "strip_accents": None}
        stated = {field: settings[name] for name, field in NORMALIZER_SETTINGS.items() if name in settings}
        normalizer = usual | {"lowercase": not has_capitals(ids)} | normalizer | stated
    markers = {role: (names[f"{role}_token"], ids[names[f"{role}_token"]]) for role in ("cls", "sep")}
    return saved | {
        "model": model | saved["model"] | {"type": "WordPiece", "vocab": ids},
        "normalizer": normalizer,
        "pre_tokenizer": saved.get("pre_tokenizer", {"type": "BertPreTokenizer"}),
        "post_processor": saved.get("post_processor") or {"type": "BertProcessing", **markers},
        "decoder": saved.get("decoder", {"type": "WordPiece", "prefix": "##", "cleanup": True}),
    }


def _backend_of(saved: Settings, file: Path) -> tokenizers.Tokenizer:
    try:
        return tokenizers.Tokenizer.from_str(json.dumps(saved | {"truncation": None, "padding": None}))
    except Exception as error:  # the library has no narrower class
        raise UserError(f"{file} is not a tokenizer that can be read ({error}). Download or copy it again.") from error


def _add_tokens(
    backend: tokenizers.Tokenizer,
    in_pipeline: Iterable[Settings],
    settings: Settings,
    by_name: Mapping[str, int],
    names: Mapping[str, str],
    file: Path,
) -> None:
    """Tokens that are found whole, before a text is split. Three files may list them, each with its id."""
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    special = [*names.values(), *map(_content, extra.values() if isinstance(extra, dict) else extra)]
    listed: dict[int, Settings] = {n: {"content": name, "special": name in special} for name, n in by_name.items()}
    listed |= {token["id"]: token for token in in_pipeline}
    listed |= {int(number): token for number, token in settings.get("added_tokens_decoder", {}).items()}
    tokens = [listed[number] for number in sorted(listed)]
    backend.add_tokens([_added_token(token) for token in tokens])
    for number, token in listed.items():
        if (found := backend.token_to_id(token["content"])) != number:
            raise UserError(
                f"The added token {token['content']!r} is listed with the id {number}, but with {file} it gets "
                f"{found}. Copy all of the tokenizer's files from one model."
            )
    # BERT's [PAD] and [MASK] are assumed where no file names them, so the vocabulary must bear that out.
    absent = {name for name in MARKERS if backend.token_to_id(name) is None}
    whole = {token["content"] for token in tokens}
    backend.add_special_tokens([name for name in special if name not in whole | absent])


def _added_token(token: Settings) -> AddedToken:
    flags = {"normalized": not token.get("special")} | {name: token[name] for name in _FLAGS if name in token}
    return AddedToken(token["content"], **flags)


def _content(token: str | Settings) -> str:
    return token if isinstance(token, str) else token["content"]
