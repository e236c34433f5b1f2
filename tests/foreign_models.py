"""Variants of the fixtures' classifier as other libraries save them. fixtures/make_foreign_answers.py runs them too."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

_CLASSIFIER = Path(__file__).parent / "fixtures" / "bert_classifier"
_PIPELINE = json.loads((_CLASSIFIER / "tokenizer.json").read_text(encoding="utf-8"))
_TOKENS = sorted(_PIPELINE["model"]["vocab"], key=_PIPELINE["model"]["vocab"].get)
_FEWER = _TOKENS[:-2]  # which leaves two rows of the word table for added tokens
_PLAIN = {"single_word": False, "lstrip": False, "rstrip": False}
_ADDED = {
    len(_FEWER): _PLAIN | {"content": "not bad", "normalized": True, "special": False},
    len(_FEWER) + 1: _PLAIN | {"content": "<Url>", "normalized": False, "special": True},
}
_SIGMOID = "torch.nn.modules.activation.Sigmoid"

TEXTS = [
    "The film was NOT BAD, see <Url> <url>",
    "Naïve café 好 [MASK] unplayable",
    "",
    "play the film , " * 45 + "bad",
]
INPUTS = [*TEXTS, ("the [SEP] film", "was not bad"), ("bad", "the film " * 150)]


def _unigram():
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", "▁the", "▁film", "▁bad", "play", *"abcdefilmnoprstuwyT,"]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0 - n / 10) for n, piece in enumerate(pieces)], 3))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.NFKC(), pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", pair="<s> $A </s> </s> $B </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    tokenizer.add_special_tokens(pieces[:4])
    tokenizer.enable_truncation(8)
    tokenizer.enable_padding(pad_id=1, pad_token="<pad>", length=8)
    return json.loads(tokenizer.to_str())


def modules(*kinds):
    paths = ["" if kind == "Transformer" else f"{n}_{kind}" for n, kind in enumerate(kinds)]
    return [
        {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for n, (kind, path) in enumerate(zip(kinds, paths, strict=True))
    ]


_OLDER_FILES = {"tokenizer.json": None, "vocab.txt": "\n".join(_FEWER) + "\n"}
UNIGRAM = {
    "tokenizer.json": _unigram(),
    "tokenizer_config.json": {
        "tokenizer_class": "PreTrainedTokenizerFast", "do_lower_case": True, "mask_token": None,
        "cls_token": "<s>", "sep_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>",
    },
}  # fmt: skip
MEAN = {
    "modules.json": modules("Transformer", "Pooling", "Normalize"),
    "1_Pooling/config.json": {"word_embedding_dimension": 12, "pooling_mode_mean_tokens": True},
    "sentence_bert_config.json": {"max_seq_length": 150, "do_lower_case": False},
}
CLASSIFIERS = {
    "full length": {},
    "stated length": {"tokenizer_config.json": {"model_max_length": 160}},
    "added in tokenizer.json": {
        "tokenizer.json": _PIPELINE | {
            "model": _PIPELINE["model"] | {"vocab": {token: n for n, token in enumerate(_FEWER)}},
            "added_tokens": [*_PIPELINE["added_tokens"], *({"id": n} | token for n, token in _ADDED.items())],
        },
    },
    "added in tokenizer_config.json": _OLDER_FILES | {"tokenizer_config.json": {"added_tokens_decoder": _ADDED}},
    "added in added_tokens.json": _OLDER_FILES | {
        "added_tokens.json": {token["content"]: n for n, token in _ADDED.items()},
        "tokenizer_config.json": {"additional_special_tokens": ["<Url>"]},
    },
    "special tokens split": {"tokenizer_config.json": {"split_special_tokens": True}},
    "no segments": {"tokenizer_config.json": {"model_input_names": ["input_ids", "attention_mask"]}},
    "unigram": UNIGRAM,
}  # fmt: skip
MULTI_LABEL = {"config.json": {"problem_type": "multi_label_classification"}}
RERANKER = {"config.json": {"id2label": {0: "LABEL_0"}, "sbert_ce_default_activation_function": _SIGMOID}}
EMBEDDERS = {
    "mean, normalised": MEAN,
    "first token, normalised": MEAN | {"1_Pooling/config.json": {"embedding_dimension": 12, "pooling_mode": "cls"}},
    "mean, unigram": MEAN | UNIGRAM | {"modules.json": modules("Transformer", "Pooling")},
    "lower-cased beforehand": MEAN | {
        "tokenizer_config.json": {"do_lower_case": False},
        "sentence_bert_config.json": {"max_seq_length": 150, "do_lower_case": True},
    },
}  # fmt: skip


def write_model(folder, files):
    """With 200 positions. The two files of settings are updated from `files`, and any other is replaced."""
    folder = Path(folder)
    usual = {file.name: json.loads(file.read_text(encoding="utf-8")) for file in _CLASSIFIER.glob("*.json")}
    usual["config.json"] |= {"max_position_embeddings": 200, "label2id": None}
    files = (
        usual | files | {name: usual[name] | files.get(name, {}) for name in ("config.json", "tokenizer_config.json")}
    )
    for name, content in files.items():
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    tensors, positions = load_file(_CLASSIFIER / "model.safetensors"), "bert.embeddings.position_embeddings.weight"
    tensors[positions] = np.resize(tensors[positions], (200, 12))
    for name in ("classifier.weight", "classifier.bias"):
        tensors[name] = tensors[name][: len(files["config.json"]["id2label"])]
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return str(folder)
