"""Writing answers: against `generate` of transformers, and with answers that come and go."""

import json
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from mindspore import Tensor

from decoding_cases import CASES, PROMPTS, PUBLISHED, generation_config
from generator_networks import REFERENCES, logits_of, saved
from helpers import FIXTURES
from zoo_core import GenerationSettings, Setup, UserError, import_model, replaying, stock_operators
from zoo_core.executor.executor import Executor
from zoo_core.inference.engine import Engine
from zoo_core.runs.resolve import resolve
from zoo_core.runs.stored import open_weights
from zoo_core.runtime.turns import taking_turns
from zoo_datasets import Conversation, Turn
from zoo_generation import generation_config as config_files
from zoo_generation import scheduler

DECODED = json.loads((FIXTURES / "decoded.json").read_text())
LETTERS = "abcdefghi"


def model_folder(name, fields=None, **config):
    """A seeded model whose tokens from 3 on are the letters."""
    folder = saved(name, **config)
    vocabulary = {token: number for number, token in enumerate(["<pad>", "<s>", "</s>", *LETTERS])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    tokenizer.add_special_tokens(["<pad>", "<s>", "</s>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>", "pad_token": "<pad>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    if fields is not None:
        (folder / "generation_config.json").write_text(json.dumps(generation_config(REFERENCES[name], fields)))
    return folder


def prepared(source, *, importing=True, **options):
    weights = open_weights(str(source))
    if weights.options:
        recipe = weights.options["recipe.name"]
    else:
        config = json.loads(weights.file("config.json").read_text())
        recipe = "text-to-text" if config.get("is_encoder_decoder") else "chat"
    given = {"train.init_from": str(source)} | {f"recipe.{name}": value for name, value in options.items()}
    Path("assets").mkdir(exist_ok=True)
    resolved = resolve(recipe, [given], assume_data=True)
    setup = Setup(resolved, Path("assets"), open_weights, importing=importing, frozen=False)
    setup.config.recipe.prepare(setup, None)
    return setup


def generator_of(source, **options):
    setup = prepared(source, **options)
    task = setup.config.recipe.task(setup)
    setup.config.recipe.start(setup, task)
    task.network.set_train(False)
    return task.text_generator, task.network


def asked(text):
    return Conversation("a test", (Turn("user", text),))


def begin(generator, text, **settings):
    return generator.begin(asked(text), GenerationSettings(raw=True, **settings))


def pieces_of(generator, writing):
    pieces = []
    while not writing.finish_reason:
        generator.step()
        pieces.append(writing.take())
    return pieces


def without_end(tokens, fields):
    return tokens[:-1] if tokens[-1] in np.ravel(fields.get("eos_token_id", 2)) else tokens


@pytest.mark.parametrize(
    "case", [case if case == "bart" else pytest.param(case, marks=pytest.mark.end_to_end) for case in CASES]
)
def test_answers_are_those_of_transformers(case):
    name, fields = CASES[case]
    generator, _ = generator_of(model_folder(name, fields), decoding="beam" if "num_beams" in fields else "greedy")
    assert [each.tokens for each in generator.answers(PROMPTS)] == [without_end(each, fields) for each in DECODED[case]]


@pytest.mark.end_to_end
@pytest.mark.parametrize("case", ["ngrams", "beam"])
def test_stock_operators_give_the_same(case):
    name, fields = CASES[case]
    generator, _ = generator_of(model_folder(name, fields), decoding="beam" if "num_beams" in fields else "greedy")
    with stock_operators():
        answers = generator.answers(PROMPTS[:3])
    assert [each.tokens for each in answers] == [without_end(each, fields) for each in DECODED[case][:3]]


@pytest.mark.pretrained
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow) if "bart" in name else name for name in PUBLISHED]
)
def test_published_models_answer_as_in_transformers(name):
    texts, changed = PUBLISHED[name]
    options = {"max_tokens": changed["max_new_tokens"]} if changed else {}
    generator, _ = generator_of(name, decoding="greedy" if "SmolLM" in name else "beam", **options)
    answers = generator.answers([generator.prompt(asked(text)).ids for text in texts])
    for answer, wanted in zip(answers, DECODED[name], strict=True):
        assert answer.tokens == wanted["tokens"][: -1 if answer.finish_reason == "stop" else None]
        assert answer.text == wanted["text"]


@pytest.mark.parametrize("name", ["llama", pytest.param("t5", marks=pytest.mark.end_to_end)])
def test_an_answer_is_the_same_whatever_comes_and_goes_beside_it(name, monkeypatch):
    generator, network = generator_of(model_folder(name), decoding="beam", beam=2, max_tokens=7, min_tokens=3)
    requests = [
        ("abc", {}),
        ("ihgfedcbaabcdefg", {"temperature": 1.5, "seed": 1}),
        ("d", {"temperature": 0, "repetition_penalty": 2.0, "max_tokens": 4}),
        ("abc", {"top_p": 0.9, "seed": 2, "max_tokens": 9}),
        ("fedcbaabc", {"max_tokens": 3}),
    ]
    with replaying(network):
        alone = ["".join(pieces_of(generator, begin(generator, text, **settings))) for text, settings in requests]
        monkeypatch.setattr(scheduler, "_STEP_TOKENS", 7)  # so that prompts are read in slices, and some must wait
        writings = []
        for text, settings in requests:
            intruder = begin(generator, "gg", temperature=1.0)
            writings.append(begin(generator, text, **settings))
            generator.step()
            intruder.cancel()
        assert ["".join([each.take(), *pieces_of(generator, each)]) for each in writings] == alone
    assert len(set(alone)) > 3


@pytest.mark.end_to_end
def test_a_sample_is_a_function_of_the_seed_and_the_prompt():
    generator, network = generator_of(model_folder("llama"), decoding="sample", temperature=3.0, min_tokens=12)
    with replaying(network):
        texts = ["".join(pieces_of(generator, begin(generator, "abc", seed=seed))) for seed in (0, 1, 1, None)]
    assert texts[0] != texts[1] == texts[2]
    assert [each.text for each in generator.answers([[4], [3, 4, 5], [3, 4, 5]])][1:] == [texts[3]] * 2


@pytest.mark.end_to_end
def test_what_may_become_a_stop_string_is_held_back():
    generator, network = generator_of(model_folder("llama", CASES["greedy"][1]))
    text = "".join(LETTERS[token - 3] for token in PROMPTS[1])
    with replaying(network):
        assert "".join(pieces_of(generator, begin(generator, text))) == "hhgghhhhgg"  # by transformers
        stopped = begin(generator, text, stop=("hgh", "ghh"))
        assert pieces_of(generator, stopped) == ["", "h", "", "hg", "", ""]
        assert (stopped.finish_reason, stopped.prompt_tokens, stopped.completion_tokens) == ("stop", 2, 6)
        unstopped = begin(generator, text, stop=("ggi",))
        assert pieces_of(generator, unstopped) == ["h", "h", "", "", "ggh", "h", "h", "h", "", "gg"]
        assert (unstopped.finish_reason, unstopped.completion_tokens) == ("length", 10)


@pytest.mark.end_to_end
def test_beam_search_gives_its_text_at_the_end_and_heeds_stop_strings():
    generator, network = generator_of(model_folder("llama", CASES["late"][1]), decoding="beam")
    text = "".join(LETTERS[token - 3] for token in PROMPTS[1])
    with replaying(network):
        assert pieces_of(generator, begin(generator, text)) == [""] * 9 + ["hhhhaaaaaa"]  # by transformers
        stopped = begin(generator, text, stop=("h", "a"))
        pieces = pieces_of(generator, stopped)
    assert len(pieces) < 10 and not {"h", "a"} & set("".join(pieces)) and stopped.finish_reason == "stop"


@pytest.mark.end_to_end
def test_an_answer_ends_at_the_last_position_and_a_prompt_must_leave_room():
    generator, _ = generator_of(model_folder("gpt2"), min_tokens=100)
    answers = generator.answers([[3] * 15, [3] * 4])
    assert [(len(each.tokens), each.finish_reason) for each in answers] == [(1, "length"), (12, "length")]
    with pytest.raises(UserError, match=r"has 16 tokens, and the model can answer one of at most 15\."):
        generator.answers([[3], [3] * 16])
    with pytest.raises(UserError, match="no tokens"):
        generator.answers([[]])
    assert not generator._open


@pytest.mark.end_to_end
def test_a_small_pool_is_reused_and_never_grows():
    generator, _ = generator_of(model_folder("llama", CASES["late"][1]), decoding="beam")
    wanted = generator.answers(PROMPTS)
    generator, _ = generator_of(model_folder("llama", CASES["late"][1]), decoding="beam")
    pool = generator._scheduler
    pool.capacity = 50  # for two answers at a time
    assert generator.answers(PROMPTS * 5) == wanted * 5
    for _ in range(20):
        writing = begin(generator, "abcdef")
        generator.step()
        writing.cancel()
    assert pool._decoder._cell.slots == 51
    assert sorted(pool._decoder._released) == list(range(1, pool._decoder._used))


@pytest.mark.end_to_end
def test_a_stream_goes_on_while_a_batch_is_answered():
    generator, _ = generator_of(model_folder("llama", CASES["greedy"][1]))
    streams = []

    class Server:
        def give_way(self):
            if len(streams) < 2:
                streams.append(begin(generator, "".join(LETTERS[token - 3] for token in PROMPTS[1])))
            generator.step()

    with taking_turns(Server()):
        answers = generator.answers(PROMPTS * 40)
    assert [each.tokens for each in answers] == DECODED["greedy"] * 40
    assert [each.take() for each in streams] == ["hhgghhhhgg"] * 2


@pytest.mark.end_to_end
def test_answers_follow_weights_that_change_between_calls():
    generator, network = generator_of(model_folder("t5"), min_tokens=6, max_tokens=6)
    before = generator.answers(PROMPTS)
    for table in (network.decoder.relative.weight, network.encoder.relative.weight):  # a recording builds these in
        table.set_data(Tensor(-20 * table.asnumpy()))
    after = generator.answers(PROMPTS)
    assert after != before
    for prompt, answer in zip(PROMPTS, after, strict=True):
        logits = logits_of(network, [(prompt, [0, *answer.tokens[:-1]])])
        logits[:, 2] = -np.inf
        assert logits.argmax(1).tolist() == answer.tokens


@pytest.mark.end_to_end
@pytest.mark.parametrize(
    ("name", "precision"),
    [("llama", "float32"), ("qwen3", "int8"), ("gpt2", "float32"), ("t5", "int8"), ("bart", None)],
)
def test_a_loaded_model_replays_its_step_for_any_sizes(name, precision, monkeypatch):
    generator, network = generator_of(model_folder(name), min_tokens=5, max_tokens=5)
    engine, recorded, record = Engine(network, precision, {}), [], Executor._record
    monkeypatch.setattr(Executor, "_record", lambda *arguments: recorded.append(1) or record(*arguments))
    with engine.active():
        together = generator.answers(PROMPTS)
        alone = [generator.answers([prompt])[0] for prompt in PROMPTS]
        count = len(recorded)
        generator.answers([[5] * 9, *PROMPTS * 3, [4] * 7])
    assert alone == together
    assert len(recorded) == count <= 6
    assert not (engine.executor.obstacles or engine.executor.stock_operators or engine.executor.reads_of_sizes)


def test_sampling_and_beams_are_preferences_until_the_user_chooses_them(capsys):
    fields = {"do_sample": True, "temperature": 0.6, "top_p": 0.8, "top_k": 20, "stop_strings": "ab", "min_p": 0.0}
    recipe = prepared(model_folder("llama", fields | {"use_cache": False}), top_k=5).config.recipe
    assert (recipe.decoding, recipe.temperature, recipe.top_p, recipe.top_k) == ("greedy", 0.6, 0.8, 5)
    assert recipe.stop == ("ab",)
    assert "asks for sampling, but zoo's answers are greedy" in capsys.readouterr().err


def test_an_older_model_has_the_fields_in_its_config():
    setup = prepared(model_folder("bart", **CASES["bart"][1]), decoding="beam")
    assert config_files.written(setup) == {
        "bos_token_id": 1, "pad_token_id": 0, "eos_token_id": 2, "decoder_start_token_id": 2,
        "forced_bos_token_id": 1, "forced_eos_token_id": 2, "min_new_tokens": 4, "max_new_tokens": 11,
        "no_repeat_ngram_size": 3, "num_beams": 4, "length_penalty": 2.0, "early_stopping": True,
    }  # fmt: skip


@pytest.mark.end_to_end
def test_a_run_passes_its_decoding_on_to_the_next():
    import_model(
        "text-to-text", model_folder("marian", CASES["marian"][1]), out="run", options={"recipe.decoding": "beam"}
    )
    assert config_files.written(prepared("run", importing=False)) == {
        "bos_token_id": 1, "pad_token_id": 0, "eos_token_id": 2, "decoder_start_token_id": 0, "forced_eos_token_id": 2,
        "bad_words_ids": [[0], [7], [2]], "max_new_tokens": 9, "num_beams": 3, "renormalize_logits": True,
    }  # fmt: skip


def test_training_leaves_out_the_rules_of_the_earlier_task(capsys):
    recipe = prepared(model_folder("bart", CASES["bart"][1]), importing=False).config.recipe
    assert (recipe.min_tokens, recipe.no_repeat_ngram, recipe.length_penalty) == (0, 0, 2.0)
    assert "add --set recipe.min_tokens=4 --set recipe.no_repeat_ngram=3." in capsys.readouterr().err


@pytest.mark.parametrize(
    "fields",
    [
        {"typical_p": 0.5},
        {"a_new_sampler": 3},
        {"num_return_sequences": 2},
        {"bad_words_ids": [[3, 4]]},
        {"suppress_tokens": [12]},
        {"top_p": "high"},
        {"min_length": 9},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_field_that_cannot_be_followed_is_refused_with_a_remedy(fields):
    folder, remedy = model_folder("llama", fields), "recipe.use_generation_config=false"
    with pytest.raises(UserError, match=f"cannot follow {next(iter(fields))}=.* generation_config.json of .*{remedy}"):
        prepared(folder)
    assert config_files.written(prepared(folder, use_generation_config=False)) == {
        "bos_token_id": 1, "pad_token_id": 0, "eos_token_id": 2, "max_new_tokens": 256,
    }  # fmt: skip
