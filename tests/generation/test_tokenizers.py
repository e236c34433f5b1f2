"""Generative models' tokenizers give the ids and the texts of transformers."""

import hashlib
import random
import shutil
from types import SimpleNamespace

import pytest
import tokenizers

from generative_tokenizers import ALL, answers_of, changed, folder_of, store, tokenizer_of
from zoo_core import UserError, Weights
from zoo_generation.tokenizer import vocabulary
from zoo_generation.tokenizer.tokenizer import GenerativeTokenizer


def streamed(tokenizer, ids, **options):
    detokenizer = tokenizer.detokenizer(**options)
    return [*map(detokenizer.push, ids), detokenizer.flush()]


@pytest.mark.parametrize("name", ALL)
def test_awkward_texts_are_encoded_and_decoded_as_by_transformers(name):
    tokenizer, answers = tokenizer_of(name), answers_of(name)
    assert tokenizer.size == answers["size"]
    assert [tokenizer.encode(text) for text in answers["texts"]] == answers["ids"]
    for ids, text in answers["decoded"]:
        assert tokenizer.decode(ids) == text
        assert "".join(streamed(tokenizer, ids)) == text


@pytest.mark.parametrize("name", ["qwen3", "t5", *(each for each in ALL if not isinstance(each, str))])
def test_a_long_text_is_read_in_windows_with_the_ids_of_transformers(name, monkeypatch):
    monkeypatch.setattr(vocabulary, "_LONGEST_AT_ONCE", 10_000)
    monkeypatch.setattr("zoo_text.tokenizer.long_texts.WINDOW", 5_000)
    ids = tokenizer_of(name).encode(" ".join(answers_of(name)["texts"]) * 50)
    assert hashlib.sha256(str(ids).encode()).hexdigest() == answers_of(name)["long"]


@pytest.mark.parametrize("name", ALL)
def test_a_text_that_spells_a_special_token_stays_text(name):
    tokenizer = tokenizer_of(name)
    markers = {number for token, number in tokenizer.vocabulary.special.items() if token != "<unk>"}
    for token in tokenizer.vocabulary.special:
        wide = token.replace("<", "＜").replace(">", "＞")  # T5 normalises these to the plain ones
        for text in (token, f"a{token}{token} b", f"<{token}", wide, f"{token[0]}\ufdd0{token[1:]}"):
            ids = tokenizer.encode(text)
            assert not markers & set(ids)
            if not tokenizer.unspellable(text) and text != wide:
                assert tokenizer.decode(ids) == text


@pytest.mark.parametrize("name", ["gpt2", "qwen3", "llama2", "t5", "marian"])
def test_streamed_pieces_join_to_the_decoded_text(name):
    tokenizer, rng = tokenizer_of(name), random.Random(0)
    loose = tokenizer.encode("a ' s n't . , <think>\n\n</think>\n\n汉")
    for choices in (range(tokenizer.size + 40), loose):  # a word table may have more rows than there are tokens
        for _ in range(60):
            ids, continues = rng.choices(choices, k=rng.randrange(12)), rng.random() < 0.3
            pieces = streamed(tokenizer, ids, continues=continues)
            assert "".join(pieces) == tokenizer.decode(ids, continues=continues)


@pytest.mark.parametrize("name", ["gpt2", "llama2"])
def test_text_streams_at_once_and_in_whole_characters(name):
    tokenizer = tokenizer_of(name)
    pieces = streamed(tokenizer, tokenizer.encode("the 😀 river 汉 ran"))
    assert "".join(pieces[:-1]) == "the 😀 river 汉 ran"
    assert len([piece for piece in pieces if piece]) >= 5


def test_a_continuation_keeps_its_first_space():
    tokenizer = tokenizer_of("llama2")
    assert tokenizer.decode(tokenizer.encode("the river")) == "the river"
    assert tokenizer.decode(tokenizer.encode("the river"), continues=True) == " the river"


def test_a_model_that_is_trained_can_write_a_space_before_punctuation():
    ids = tokenizer_of("t5").encode("the river , the mill .")
    assert tokenizer_of("t5").decode(ids) == "the river, the mill."
    assert store(folder_of("t5"), exact_answers=True).decode(ids) == "the river , the mill ."


@pytest.mark.pretrained
def test_the_characters_that_t5_cannot_write_are_found():
    tokenizer = tokenizer_of("google-t5/t5-small")
    assert tokenizer.unspellable('{"a": 1 < 2}\n汉') == ["{", "<", "}", "\n", "汉"]
    assert tokenizer.unspellable("Grüße, name[Zoe]\u00a0… mu\u0308de 3 > 2\n") == []


def test_the_ends_of_an_answer_are_those_of_the_template_the_tokenizer_and_the_model(tmp_path):
    special = tokenizer_of("llama3").vocabulary.special
    tokenizer = changed("llama3", tmp_path, {"generation_config.json": {"eos_token_id": [special["<|head|>"]]}})
    assert tokenizer.end == special["<|turn|>"]
    assert tokenizer.ends == (special["<|turn|>"], special["<|end|>"], special["<|head|>"])


@pytest.mark.parametrize("name", ["gpt2", "llama2", "t5", "marian"])
def test_an_export_and_a_run_give_the_same_tokenizer_again(name, tmp_path):
    tokenizer, export, assets = tokenizer_of(name), tmp_path / "export", tmp_path / "assets"
    export.mkdir()
    assets.mkdir()
    tokenizer.write(export)
    assert sorted(path.name for path in export.iterdir()) == sorted(tokenizer.file_names)
    shutil.copy(folder_of(name) / "config.json", export)
    run = Weights("run", tmp_path, SimpleNamespace(options={}, assets=tokenizer.folder, file=None))
    for again in (store(export), GenerativeTokenizer.store(run, assets)):
        assert [again.encode(text) for text in answers_of(name)["texts"]] == answers_of(name)["ids"]
        assert all(again.decode(ids) == text for ids, text in answers_of(name)["decoded"])
        assert (again.ends, again.file_names) == (tokenizer.ends, tokenizer.file_names)
        assert again.vocabulary.before == tokenizer.vocabulary.before


@pytest.mark.parametrize("chat", [True, False])
def test_a_learned_tokenizer_is_the_same_each_time_and_spells_everything(chat, tmp_path):
    texts, files = answers_of("gpt2")["texts"], set()
    for _ in range(3):
        tokenizer = GenerativeTokenizer.learn(iter(texts[:4]), 300, tmp_path, chat=chat)
        files.add((tmp_path / "tokenizer.json").read_bytes())
    assert len(files) == 1
    assert tokenizer.size == 300
    assert (tokenizer.template is not None) == chat
    assert [tokenizer.decode(tokenizer.encode(text)) for text in texts] == texts
    plain = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert plain.encode(texts[0]).ids == tokenizer.encode(texts[0]) + ([] if chat else [tokenizer.end])


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("gpt2", {"merges.txt": None}, "no tokenizer.json and no vocab.json with merges.txt"),
        ("gpt2", {"merges.txt": "q zzz"}, "vocab.json is not a tokenizer"),
        ("gpt2", {"config.json": {"vocab_size": 100}}, "its vocab_size is 100"),
        ("gpt2", {"tokenizer_config.json": {"auto_map": {"AutoTokenizer": ["a.B"]}}}, "code of its own"),
        ("t5", {"spiece.model": "version https://git-lfs"}, "spiece.model is not a SentencePiece model"),
        ("t5-json", {"tokenizer.json": "{}"}, "are not a tokenizer's"),
        ("marian", {"target.spm": None}, "lacks target.spm"),
        ("marian", {"source.spm": "no"}, "are not a Marian tokenizer"),
        ("marian", {"tokenizer_config.json": {"separate_vocabs": True}}, "a vocabulary for each language"),
        ("llama3", {"tokenizer_config.json": {"chat_template": [{"name": "rag", "template": ""}]}}, "named `default`"),
        ("gpt2", {"chat_template.jinja": "\n{% for %}"}, "chat template that cannot be used .line 2"),
        ("gpt2", {"chat_template.jinja": "{{ messages.append(1) }}"}, "'append' of 'list' object is unsafe"),
        ("gpt2", {"chat_template.jinja": "{{ messages.__class__.__name__ }}"}, "'__class__' of 'list' .* unsafe"),
        ("gpt2", {"chat_template.jinja": "{{ (messages | random).content }}"}, "No filter named 'random'"),
        ("gpt2", {"chat_template.jinja": "Hello"}, "leaves out the content"),
    ],
)
def test_files_that_cannot_be_followed_are_refused(name, files, message, tmp_path):
    with pytest.raises(UserError, match=message):
        changed(name, tmp_path, files)
