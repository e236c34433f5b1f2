from pathlib import Path

import numpy as np
import pytest
from mindspore import Tensor

import zoo_core
from helpers import job_of, parameter_count, shapes_only
from zoo_core import metrics
from zoo_models import Generated
from zoo_plato.batches import Dialogue, Layout
from zoo_plato.data import Dialogues
from zoo_plato.dialog import CachedSteps, choose
from zoo_plato.network import Plato


def test_published_parameter_counts(monkeypatch):
    shapes_only(monkeypatch)
    kinds = [({"latents": 0}, False, 311_828_289), ({}, False, 313_958_038), ({}, True, 312_879_939)]
    for options, ranker, count in kinds:  # all layers are alike, so one stands for the 24
        network = Plato(layers=1, **options).build(ranker=ranker)
        assert parameter_count(network) + 23 * parameter_count(network.stack.layers[0]) == count


@pytest.mark.parametrize("latents", [0, 2])
def test_cached_steps_equal_the_pass_of_training_which_sees_no_later_token(latents):
    network = Plato(layers=2, hidden=16, heads=2, vocab_size=20, latents=latents, roles=True).build()
    layout, each = Layout(end=2, slot=bool(latents)), max(latents, 1)
    contexts, response = [np.array([1, 5, 2, 6, 7, 2]), np.array([1, 9, 2])], np.array([1, 11, 12, 13])
    steps, count = CachedSteps(network, network.decoder_with_cache(), layout, contexts), 2 * each
    stepped = np.stack([steps(np.arange(count)[:, None], np.full((count, 1), token)) for token in response], axis=1)
    packed = [
        Dialogue(context, response, len(context) + np.arange(4), response) for context in contexts for _ in range(each)
    ]
    arrays = {name: Tensor(values) for name, values in layout.lay_out([packed], (48, count, 4 * count)).items()}
    hidden = network.prefix(arrays, Tensor(np.tile(np.eye(2, dtype=np.float32), (2, 1))) if latents else None)[0]
    logits = network.head(hidden[arrays["reads"]], network.words.weight).asnumpy()
    np.testing.assert_allclose(stepped.reshape(logits.shape), metrics.log_softmax(logits), atol=1e-5)


def test_a_candidate_that_is_unfinished_or_repeats_itself_loses():
    candidates = [Generated([3, 4, 5] * 2, -0.1, True), Generated([3], -0.1, False), Generated([3], -6.0, True)]
    answer = choose(candidates, ["repeats", "unfinished", "sound"], None)
    assert (answer["prediction"], answer["candidates"][2]["score"]) == ("sound", -3.0)


@pytest.mark.end_to_end
def test_there_is_a_candidate_for_each_latent_and_a_ranker_can_choose(tiny_run, zoo):
    dialog, ranker = tiny_run("plato-dialog").run, tiny_run("plato-nsp").run
    context = "hello [SEP] do you like tea ?"
    (answer,) = zoo("predict", dialog, context, "--set", f"recipe.ranker={ranker}", "--json").json
    assert [each["latent"] for each in answer["candidates"]] == [0, 1]
    for each in answer["candidates"]:
        (judged,) = zoo_core.load(ranker).predict([f"{context} [SEP] {each['text']}"])
        assert each["score"] % 1000 == pytest.approx(judged["probabilities"]["1"], abs=1e-4)
    assert zoo("predict", dialog, context, "--set", f"recipe.ranker={dialog}").refused("plato-nsp")


@pytest.mark.end_to_end
def test_perplexity_leaves_the_bag_of_words_out(tiny_run):
    scored = tiny_run("plato-dialog").metrics
    assert 1 < np.log(scored["perplexity"]) < scored["loss"] - 1


@pytest.mark.end_to_end
def test_batches_by_tokens_and_the_oldest_turns_dropped(tmp_path):
    options = {"preset": "tiny", "train.batch_tokens": 400, "data.max_context": 14}
    job = job_of("plato-dialog", options, tmp_path / "job")
    tokens = [sum(job.rows["length"][batch.rows].sum() for batch in job.loader.batches(n)) for n in range(20)]
    assert 370 < min(tokens) <= max(tokens) < 430
    cut = [job.task.pieces.decode(job.rows["context"][row]) for row in np.flatnonzero(job.rows["cut"])]
    assert cut and not any("good morning" in text for text in cut)


@pytest.mark.real_data
def test_knovers_three_forms_and_a_file_list_give_the_same_ids(data, tmp_path):
    Path("train_filelist").write_text(f"{data}/knover/train.tokenized.tsv.gz\n")
    options = {"preset": "tiny", "data.max_context": 128, "data.max_response": 128, "train.evaluate": False}
    forms = [data / "knover/train.numerical.tsv.gz", data / "knover/train.tsv", tmp_path / "train_filelist"]
    numerical, *others = (
        job_of("plato-dialog", options | {"data.path": str(form)}, tmp_path / str(n)).rows
        for n, form in enumerate(forms)
    )
    for other in others:
        assert len(other) == len(numerical) == 1000
        np.testing.assert_array_equal(other["response"].values, numerical["response"].values)
        whole = np.flatnonzero(~other["cut"])
        assert len(whole) > 200 and all(np.array_equal(other["context"][n], numerical["context"][n]) for n in whole)


@pytest.mark.real_data
def test_dailydialog_is_read_from_its_nested_archives(data):
    files = Dialogues().find(data / "dailydialog")
    counts = {split: sum(1 for _ in Dialogues().read(paths, labels=True)) for split, paths in files.items()}
    assert counts == {"train": 87_171 - 11_118, "dev": 7069, "test": 6740}  # its turns less its dialogues
