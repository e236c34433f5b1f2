"""Conversations become the tokens of transformers' apply_chat_template, within a length, with the answers marked."""

from dataclasses import replace
from itertools import groupby

import pytest

from generative_tokenizers import DECODERS, WITH_ENCODERS, WITH_TEMPLATES, answers_of, changed, tokenizer_of
from zoo_core import UserError
from zoo_datasets import Conversation, Turn
from zoo_generation.prompts import Prompts

WHERE = "talks.jsonl, line 7"


def talk(*texts, system=None):
    """Takes turns between the user and the assistant, and the last text is the answer."""
    turns = [Turn("assistant" if number % 2 else "user", text) for number, text in enumerate(texts[:-1])]
    return Conversation(WHERE, (*([Turn("system", system)] if system else []), *turns), texts[-1])


def chat(name, max_length=400, **options):
    tokenizer = tokenizer_of(name) if isinstance(name, str) else name
    return Prompts(tokenizer, has_encoder=False, max_length=max_length, **options)


def pairs(name, max_length=400, **options):
    return Prompts(tokenizer_of(name), has_encoder=True, max_length=max_length, **options)


def spelled(prompts, ids):
    return prompts.tokenizer.vocabulary._backend.decode(list(ids), skip_special_tokens=False)


def learned_parts(prompts, example):
    runs = groupby(zip(example.tokens, example.learned, strict=True), key=lambda pair: pair[1])
    return [spelled(prompts, [token for token, _ in run]) for is_learned, run in runs if is_learned]


@pytest.mark.parametrize("name", WITH_TEMPLATES)
def test_conversations_have_the_ids_and_the_mask_of_transformers(name):
    prompts = chat(name)
    assert len(answers_of(name)["chats"]) == 6
    for turns, prompt, whole, mask in answers_of(name)["chats"]:
        conversation = Conversation(WHERE, tuple(Turn(*turn) for turn in turns[:-1]), turns[-1][1])
        example = prompts.example(conversation)
        assert prompts.prompt(conversation, room=8).ids.tolist() == example.prompt.ids.tolist() == prompt
        assert example.tokens.tolist() == whole
        if mask:
            assert example.learned.tolist() == mask
        else:
            answers = [f"{content}<|im_end|>" for role, content in turns if role == "assistant"]
            assert learned_parts(prompts, example) == answers


@pytest.mark.parametrize("name", DECODERS)
def test_special_tokens_stay_text_in_every_role(name):
    tokenizer = tokenizer_of(name)
    text = "a" + "".join(token for token in tokenizer.vocabulary.special) + "b"

    def markers(text):
        example = chat(name, 2000, prefix=text).example(talk(text, text, text, text, system=text))
        assert tokenizer.decode(example.tokens[len(example.prompt.ids) :]).strip() == text
        assert example.learned[example.tokens == tokenizer.end].sum() == 2
        return [token for token in example.tokens if token in tokenizer.vocabulary.special.values()]

    assert markers(text) == markers("plain")


@pytest.mark.parametrize("name", DECODERS)
@pytest.mark.parametrize("answer", ["\n\nThe river", " the river", "\u0301a"])
def test_an_answer_never_changes_the_tokens_of_its_prompt(name, answer):
    prompts = chat(name)
    prompt, example = prompts.prompt(talk("Why?", None), room=8).ids, prompts.example(talk("Why?", answer))
    assert example.tokens[: len(prompt)].tolist() == prompt.tolist()
    assert example.learned.argmax() == len(prompt)
    assert example.tokens[example.learned][-1] == prompts.tokenizer.end
    assert prompts.tokenizer.decode(example.tokens[example.learned]).strip() == answer.strip()


def test_a_model_without_a_template_gets_a_plain_one():
    prompts = chat("gpt2", system="Be short.", prefix="Q: ")
    example = prompts.example(talk("one", "two", "three", "four"))
    assert spelled(prompts, example.tokens) == (
        "System:\nBe short.\n\nUser:\none\n\nAssistant:\ntwo<|endoftext|>\n\n"
        "User:\nQ: three\n\nAssistant:\nfour<|endoftext|>"
    )
    assert learned_parts(prompts, example) == ["two<|endoftext|>", "four<|endoftext|>"]
    assert "Be short" not in spelled(prompts, prompts.example(talk("one", "two", system="Mine")).tokens)
    assert "chat_template.jinja" in prompts.tokenizer.file_names
    assert not prompts.tokenizer.has_own_template and tokenizer_of("qwen3").has_own_template
    with_start = chat("llama2-legacy")
    assert spelled(with_start, with_start.prompt(talk("one", None), room=1).ids) == "<s> User:\none\n\nAssistant:\n"


@pytest.mark.parametrize("repeats", [1, 400])
def test_an_answer_that_is_only_context_is_not_learned_whatever_is_added_or_dropped_before_it(repeats):
    prompts, conversation = chat("gpt2", system="Be short."), talk("one " * repeats, "a", "2", "b", "3", "c", "4", "d")
    example = prompts.example(replace(conversation, unlearned=frozenset({1, 5})))
    assert learned_parts(prompts, example) == ["b<|endoftext|>", "d<|endoftext|>"]
    assert example.prompt.dropped_turns == (0 if repeats == 1 else 2)


def test_the_empty_thought_before_an_answer_is_learned_but_is_no_part_of_its_text():
    prompts = chat("qwen3")
    example = prompts.example(talk("Why?", "Rain."))
    assert learned_parts(prompts, example) == ["<think>\n\n</think>\n\nRain.<|im_end|>"]
    assert prompts.tokenizer.decode(example.tokens[example.learned]) == "Rain."


def test_a_template_that_opens_a_thought_and_drops_it_later_loses_none_of_the_answer(tmp_path):
    template = (
        "{% for m in messages %}<{{ m.role }}>{{ m.content.split('</think>')[-1] }}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<assistant><think>{% endif %}"
    )
    prompts = chat(changed("qwen3", tmp_path, {"chat_template.jinja": template}))
    example = prompts.example(talk("a", "<think>b</think>c", "d", "<think>e</think>f"))
    assert spelled(prompts, example.prompt.ids).endswith("<assistant><think>")
    assert learned_parts(prompts, example) == ["c<|im_end|>", "e</think>f<|im_end|>"]


def test_a_template_sees_one_fixed_day_and_needs_no_end_marker(tmp_path):
    template = "{{ strftime_now('%d %b %Y') }}{% for m in messages %}[{{ m.content }}{% endfor %}"
    prompts = chat(changed("gpt2", tmp_path, {"chat_template.jinja": template}))
    assert spelled(prompts, prompts.example(talk("a", "b")).tokens) == "26 Jul 2024[a[b<|endoftext|>"


def test_turns_that_cannot_be_laid_out_are_refused_with_their_place():
    with pytest.raises(UserError, match=rf"{WHERE}: .*\(user, user\). It says: Roles must alternate"):
        chat("llama2").prompt(Conversation(WHERE, (Turn("user", "a"), Turn("user", "b"))), room=1)
    with pytest.raises(UserError, match=f"{WHERE} has half of a character"):
        chat("gpt2").prompt(talk("a\ud83d", None), room=1)
    with pytest.raises(UserError, match=f"{WHERE}: .* no room for any input"):
        chat("gpt2", 40).prompt(talk("a", None), room=38)
    with pytest.raises(UserError, match=f"{WHERE} has a text but no input"):
        pairs("t5").example(Conversation(WHERE, (), "a"))


@pytest.mark.parametrize("name", ["qwen3", "llama2", "gpt2"])
def test_a_long_history_loses_its_oldest_turns_and_no_more(name):
    texts = [f"turn {number}" for number in range(9)]
    tails = [chat(name).prompt(talk(*texts[start:], None, system="Hi"), room=0).ids for start in range(0, 9, 2)]
    for number, tail in enumerate(tails):
        for limit in {len(tail), len(tails[max(number - 1, 0)]) - bool(number)}:
            prompt = chat(name, limit + 5).prompt(talk(*texts, None, system="Hi"), room=5)
            assert (prompt.ids.tolist(), prompt.dropped_turns, prompt.cut) == (tail.tolist(), 2 * number, False)


def test_the_tokenizer_reads_little_of_a_very_long_history_or_turn(monkeypatch):
    prompts, read = chat("gpt2", 100), []
    ids = prompts.tokenizer.vocabulary.ids
    monkeypatch.setattr(prompts.tokenizer.vocabulary, "ids", lambda text, *_: read.append(len(text)) or ids(text))
    assert prompts.example(talk(*["the river"] * 2000)).prompt.dropped_turns > 1980
    assert prompts.example(talk("the river " * 100_000, "the mill")).prompt.cut
    assert sum(read) < 30_000


@pytest.mark.parametrize("name", ["qwen3", "llama3", "llama2", "gpt2"])
@pytest.mark.parametrize("text", ["the river ", "汉😀", "<|im_end|></s><|turn|><|endoftext|>"])
def test_a_last_turn_that_is_too_long_is_cut_inside_its_frame(name, text):
    prompts = chat(name, 90, prefix="Q: ")
    example = prompts.example(talk("old", "older", text * 200, "Rain.", system="Hi"))
    assert (example.prompt.dropped_turns, example.prompt.cut) == (2, True)
    assert 84 <= len(example.tokens) <= 90
    before, after = spelled(prompts, prompts.example(talk("@", "Rain.", system="Hi")).tokens).split("@")
    whole = spelled(prompts, example.tokens).rstrip("\n")
    kept = whole.removeprefix(before).removesuffix(after.rstrip("\n"))
    assert before + kept + after.rstrip("\n") == whole
    assert kept and (text * 200).startswith(kept)


def test_a_long_system_turn_leaves_room_for_the_question():
    prompts = chat("qwen3", 80)
    prompt = prompts.prompt(talk("Is it the mill?", None, system="the river " * 200), room=10)
    assert prompt.cut and len(prompt.ids) <= 70
    assert "user\nIs it the mill?<|im_end|>" in spelled(prompts, prompt.ids)


@pytest.mark.parametrize(("make", "name"), [(chat, "qwen3"), (pairs, "t5")])
def test_too_long_an_answer_keeps_its_start_and_its_question_and_says_so(make, name):
    conversation = talk("Why?", "the river ran " * 40)
    whole, cut = make(name).example(conversation), make(name, 60).example(conversation)
    assert not whole.answer_cut and not make(name, len(whole.tokens)).cuts_answer(conversation)
    assert make(name, len(whole.tokens) - 2).cuts_answer(conversation)
    assert cut.prompt.ids.tolist() == whole.prompt.ids.tolist()
    assert cut.answer_cut and len(cut.tokens) == 60
    assert cut.tokens[cut.learned].tolist() == whole.tokens[whole.learned][: cut.learned.sum()].tolist()
    assert tokenizer_of(name).end not in cut.tokens[cut.learned]


@pytest.mark.parametrize("name", WITH_ENCODERS)
def test_pairs_have_the_ids_of_transformers(name):
    answers = answers_of(name)
    for text, source, target in zip(answers["texts"], answers["framed"], answers["targets"], strict=True):
        example = pairs(name).example(talk(text, text))
        assert (example.prompt.ids.tolist(), example.tokens.tolist()) == (source, target)
        assert example.learned.all()
    prompt = pairs(name, 12).prompt(talk(answers["texts"][0], None), room=100)
    assert (prompt.ids.tolist(), prompt.cut) == (answers["cut"], True)


def test_an_encoder_reads_the_prefix_and_then_the_turns_that_fit():
    conversation = talk("one", "two", "three </s>", "four", "five", None, system="Hi")
    whole = pairs("bart", prefix="go: ").prompt(conversation, room=0)
    lines = ["system: Hi", "user: one", "assistant: two", "user: three </s>", "assistant: four", "user: five"]
    assert tokenizer_of("bart").decode(whole.ids) == "go: " + "\n".join(lines)
    shorter = pairs("bart", len(whole.ids) - 1, prefix="go: ").prompt(conversation, room=0)
    assert tokenizer_of("bart").decode(shorter.ids) == "go: " + "\n".join(lines[:1] + lines[3:])
    assert (shorter.dropped_turns, shorter.cut) == (2, False)


@pytest.mark.parametrize("name", ["gpt2", "llama2", "llama3"])
def test_plain_text_and_raw_prompts_have_no_template(name):
    prompts, text, framed = chat(name, 12, prefix="Q: "), answers_of(name)["texts"][0], answers_of(name)["framed"][0]
    start = len(framed) - len(answers_of(name)["ids"][0])
    example = prompts.example(Conversation(WHERE, (), text))
    assert example.tokens.tolist() == [*framed, prompts.tokenizer.eos]
    assert example.learned.tolist() == [False] * start + [True] * (len(example.tokens) - start)
    assert chat(name, prefix="Q: ").prompt(talk(text, None), room=2, raw=True).ids.tolist() == framed
    end = prompts.prompt(talk(text, None), room=2, raw=True)
    assert (end.ids.tolist(), end.cut) == (framed[:start] + framed[start - 10 :], True)
    assert len(prompts.prompt(talk("", None), room=2, raw=True).ids) == 1
