"""A generative model's tokenizer: taken from its weights or learned, and stored in files that transformers reads."""

import json
import shutil
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from zoo_core import UserError, Weights
from zoo_generation.tokenizer import foreign
from zoo_generation.tokenizer.detokenizer import Detokenizer
from zoo_generation.tokenizer.learning import learn_pipeline
from zoo_generation.tokenizer.template import CHATML, PLAIN, ChatTemplate
from zoo_generation.tokenizer.vocabulary import MarianPieces, Pipeline, Vocabulary
from zoo_text import tokenizer_files

SETTINGS, TEMPLATE = "tokenizer_config.json", "chat_template.jinja"
_FOLLOWS_THE_FILE, _MARIAN = "PreTrainedTokenizerFast", "MarianTokenizer"
_KEPT_SETTINGS = ("model_max_length", "source_lang", "target_lang")
_TIDIES, _ENDS = "clean_up_tokenization_spaces", "answer_end_ids"


class GenerativeTokenizer:
    """Turns text into a generative model's token ids, and its answers back into text."""

    FILES = (SETTINGS, TEMPLATE, *Pipeline.FILES, *MarianPieces.FILES)
    """Every file that a tokenizer may be stored in. `file_names` lists those of one tokenizer."""

    def __init__(self, folder: Path, origin: str) -> None:
        """Reads a stored tokenizer. `origin` names its model in errors."""
        self.folder = folder
        if not (folder / SETTINGS).is_file():
            raise UserError(f"{folder / SETTINGS} is missing. Copy the run again.")
        settings = tokenizer_files.read_object(folder / SETTINGS)
        self.names = names = tokenizer_files.marker_names(settings)
        """The spelling of `eos_token` and the like, which a template has as variables."""
        is_marian = settings.get("tokenizer_class") == _MARIAN
        self.vocabulary: Vocabulary = MarianPieces(folder, names) if is_marian else Pipeline(folder)
        special = self.vocabulary.special
        self.size: int = self.vocabulary.size
        self.bos, self.eos, self.pad = (special.get(names.get(f"{role}_token", "")) for role in ("bos", "eos", "pad"))

        self.template: ChatTemplate | None = None
        """The layout of a conversation. An encoder-decoder has none."""
        if (folder / TEMPLATE).is_file():
            self.template = ChatTemplate((folder / TEMPLATE).read_text(encoding="utf-8"), names, special, origin)
        end = special[self.template.end] if self.template and self.template.end else self.eos
        if end is None:
            raise UserError(f"{origin} has no token that ends an answer. Name one as eos_token in its {SETTINGS}.")
        self.end: int = end
        """The id that ends an answer in training."""
        others = [number for number in (self.eos, *settings.get(_ENDS, ())) if number is not None]
        self.ends: tuple[int, ...] = tuple(dict.fromkeys([end, *others]))
        """All ids that end an answer."""
        unknown = special.get(names.get("unk_token", ""))
        self.unknown: int | None = None if unknown in (self.bos, self.eos, self.pad) else unknown
        """The id of text that has no token, if there is one for that alone."""
        self._tidies = bool(settings.get(_TIDIES))
        self._is_spelled: dict[str, bool] = {}

    @classmethod
    def load(cls, assets: Path) -> "GenerativeTokenizer":
        """Reads what `store` or `learn` wrote."""
        return cls(assets, str(assets))

    @classmethod
    def store(cls, weights: Weights, assets: Path, *, exact_answers: bool = False) -> "GenerativeTokenizer":
        """Stores the tokenizer of a model on the hub, of a folder or of a run.

        Some tokenizers drop the space before punctuation as they decode. `exact_answers` turns that off, since a model
        that is trained could otherwise not give back such an answer.
        """
        for name in cls.FILES:
            (assets / name).unlink(missing_ok=True)
        if weights.options is None:
            settings = _store_foreign(weights, assets)
        else:
            for file in filter(None, map(weights.file, cls.FILES)):
                shutil.copyfile(file, assets / file.name)
            settings = tokenizer_files.read_object(weights.file(SETTINGS))
        _write_settings(assets, settings | {_TIDIES: False} if exact_answers else settings)
        return cls(assets, weights.name)

    @classmethod
    def learn(cls, texts: Iterable[str], size: int, assets: Path, *, chat: bool) -> "GenerativeTokenizer":
        """Learns and stores up to `size` tokens, though never fewer than the 256 bytes and the special tokens.

        With `chat` it has a template, and otherwise it ends each text with a marker, as T5's does.
        """
        if chat:
            names = {"pad_token": "<|endoftext|>", "eos_token": "<|im_end|>"}
            backend = learn_pipeline(texts, size, ["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
            (assets / TEMPLATE).write_text(CHATML, encoding="utf-8", newline="\n")
        else:
            names = {"pad_token": "<pad>", "eos_token": "</s>"}
            backend = learn_pipeline(texts, size, ["<pad>", "</s>"])
            foreign.set_frame(backend, None, "</s>")
        backend.save(str(assets / "tokenizer.json"), pretty=False)
        _write_settings(assets, names | {"tokenizer_class": _FOLLOWS_THE_FILE, _TIDIES: False})
        return cls.load(assets)

    @property
    def has_own_template(self) -> bool:
        """Whether the model came with a chat template, and was not given zoo's plain one."""
        return self.template is not None and not self.template.source.endswith(PLAIN)

    @property
    def file_names(self) -> list[str]:
        """The names of the files that `write` writes."""
        return [SETTINGS, *self.vocabulary.FILES, *([TEMPLATE] if self.template else [])]

    def write(self, folder: Path) -> None:
        """Writes the tokenizer into the folder of an export."""
        for name in self.file_names:
            shutil.copyfile(self.folder / name, folder / name)

    def encode(self, text: str) -> list[int]:
        """Returns a text's ids, with no markers around them. A text that spells a special token stays text."""
        return self.vocabulary.ids(self.vocabulary.escape(text))

    def decode(self, ids: Sequence[int], *, continues: bool = False) -> str:
        """Returns an answer's text, without special tokens and without an empty think block before it.

        If it `continues` a text, it keeps the space before its first word.
        """
        return self.detokenizer(continues=continues).flush(ids)

    def detokenizer(self, *, continues: bool = False) -> Detokenizer:
        """Returns what decodes one answer token by token. Its pieces join to what `decode` gives."""
        if continues:
            return Detokenizer(self.vocabulary, tidies=self._tidies, context=self.encode("a"))
        opening = self.template.opening if self.template else ""
        return Detokenizer(self.vocabulary, tidies=self._tidies, opening=opening if opening.strip() else "")

    def unspellable(self, answer: str) -> list[str]:
        """Returns the characters of an answer that the model could never write, in their order."""
        characters = dict.fromkeys(unicodedata.normalize("NFC", answer.strip()))
        for character in characters.keys() - self._is_spelled.keys():
            text = f"a{character}a"
            written = self.vocabulary.text(self.vocabulary.answer_ids(self.vocabulary.escape(text))).strip()
            # A variant of a character, such as a space that does not break, may come back in its plain form.
            self._is_spelled[character] = unicodedata.normalize("NFKC", written) == unicodedata.normalize("NFKC", text)
        return [character for character in characters if not self._is_spelled[character]]


def _store_foreign(weights: Weights, assets: Path) -> dict[str, Any]:
    """Writes a model's vocabulary and its template, and returns the settings that go with them."""
    config = tokenizer_files.read_object(weights.file("config.json"))
    settings = tokenizer_files.read_object(weights.file(SETTINGS))
    settings, added = tokenizer_files.with_older_files(weights.file, settings)
    kind = foreign.kind_of(weights, settings, config)
    names = foreign.marker_names(kind, settings)
    stored = names | {name: settings[name] for name in _KEPT_SETTINGS if name in settings}
    if kind == "Marian":
        _copy_marian(weights, settings, assets)
        return stored | {"tokenizer_class": _MARIAN, _TIDIES: bool(settings.get(_TIDIES))}

    backend = foreign.read_pipeline(weights, kind, settings, dict(added))
    # A special token that no text gives may lie beyond the word table, as the <mask> of BART for summaries does.
    added_tokens = backend.get_added_tokens_decoder()
    beyond = range(config.get("vocab_size", backend.get_vocab_size()), backend.get_vocab_size())
    if any(number not in added_tokens or not added_tokens[number].special for number in beyond):
        raise UserError(
            f"The tokenizer of {weights.name} has {backend.get_vocab_size():,} tokens, with any added ones, but its "
            f"vocab_size is {config['vocab_size']:,}. Give the model with the tokenizer that it was trained with."
        )
    generation = tokenizer_files.read_object(weights.file("generation_config.json"))
    ends = generation.get("eos_token_id", config.get("eos_token_id"))
    ends = [end for end in (ends if isinstance(ends, list) else [ends]) if isinstance(end, int) and end >= 0]
    ends = [end for end in ends if backend.id_to_token(end) is not None]
    if ends and "eos_token" not in names:
        stored["eos_token"] = names["eos_token"] = str(backend.id_to_token(ends[0]))
    foreign.make_special(backend, names.values())
    backend.save(str(assets / "tokenizer.json"), pretty=False)

    if not config.get("is_encoder_decoder", config.get("model_type") in ("t5", "bart", "marian")):
        begins_with_bos = backend.encode("").tokens[:1] == [names.get("bos_token")]
        plain = "{{ bos_token }}\n" + PLAIN if begins_with_bos else PLAIN
        template = foreign.read_template(weights, settings) or plain
        (assets / TEMPLATE).write_text(template, encoding="utf-8", newline="\n")
    # transformers never tidies what a BPE has decoded.
    tidies = bool(settings.get(_TIDIES)) and type(backend.model).__name__ != "BPE"
    return stored | {"tokenizer_class": _FOLLOWS_THE_FILE, _TIDIES: tidies, _ENDS: ends}


def _copy_marian(weights: Weights, settings: dict[str, Any], assets: Path) -> None:
    if settings.get("separate_vocabs"):
        raise UserError(
            f"{weights.name} has a vocabulary for each language (separate_vocabs), and zoo's Marian has one for both. "
            "Give a model with a single vocab.json."
        )
    for name in MarianPieces.FILES:
        if (file := weights.file(name)) is None:
            raise UserError(f"{weights.name} lacks {name}, which is a part of its tokenizer. Download or copy it too.")
        shutil.copyfile(file, assets / name)


def _write_settings(assets: Path, settings: dict[str, Any]) -> None:
    settings = settings | {"model_input_names": ["input_ids", "attention_mask"]}
    (assets / SETTINGS).write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")
