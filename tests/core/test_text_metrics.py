"""Exact match, ROUGE-L, BLEU and perplexity, against rouge-score, sacreBLEU and counts made by hand."""

import json
import math
import unicodedata
from dataclasses import replace

import numpy as np
import pytest
import sacrebleu

from helpers import FIXTURES
from zoo_core import Outcomes, metrics, text_metrics
from zoo_core.config import registry
from zoo_core.inference.bootstrap import Bootstrap, Statistic, drawing_from

STORED = json.loads((FIXTURES / "text_scores.json").read_text())
PREDICTIONS, REFERENCES = zip(*STORED["rows"], strict=True)
EVERY = np.arange(len(PREDICTIONS))


def metric(name):
    return registry.find("metric", name).load()()


def scores_of(prediction, *references):
    return metrics.text_scores([prediction], [references])[0](np.arange(1))


def test_rouge_l_and_bleu_are_those_of_the_reference_libraries():
    score, signatures = metrics.text_scores(PREDICTIONS, REFERENCES)
    assert [score(np.array([row]))["rouge_l"] for row in EVERY] == pytest.approx(STORED["rouge_l"])
    assert 10 < score(EVERY)["bleu"] == pytest.approx(STORED["bleu"])
    assert signatures["bleu"].startswith(STORED["signature"]) and "nrefs:var" in signatures["bleu"]
    score, signatures = metrics.text_scores(PREDICTIONS, [each[0] for each in REFERENCES])
    assert score(EVERY)["bleu"] == pytest.approx(STORED["bleu_of_first"]) and "nrefs:1" in signatures["bleu"]


def test_the_bleu_of_a_resample_is_sacrebleus_of_those_sentences():
    score, _ = metrics.text_scores(PREDICTIONS, [each[0] for each in REFERENCES])
    for chosen in ([0], [9, 9], np.random.default_rng(0).choice(EVERY, 30)):
        expected = sacrebleu.corpus_bleu([PREDICTIONS[n] for n in chosen], [[REFERENCES[n][0] for n in chosen]])
        assert score(np.array(chosen))["bleu"] == pytest.approx(expected.score)


@pytest.mark.parametrize(
    ("prediction", "reference", "shared", "words"),
    [
        ("一只狗在公园里跑步。", "一只狗在公园里散步", 8, 9 + 9),
        ("我用Python3写", "我用 python3 读", 3, 4 + 4),
        ("Кошка сидит на ковре", "кошка спит на ковре!", 3, 4 + 4),
        ("un élève âgé", "un élevé âgé", 2, 3 + 3),
        (unicodedata.normalize("NFD", "Café crème"), "café crème", 2, 2 + 2),
        ("मैं हिंदी बोलता", "मैं हिंदी बोलती", 2, 3 + 3),
        ("ねこがすき", "いぬがすき", 3, 5 + 5),
    ],
)
def test_rouge_l_counts_the_words_of_every_script(prediction, reference, shared, words):
    assert scores_of(prediction, reference)["rouge_l"] == pytest.approx(2 * shared / words)


def test_chinese_references_are_tokenised_as_chinese():
    translations, references = ["一只狗在公园里跑步"], ["一只狗在公园里散步"]
    score, signatures = metrics.text_scores(translations, references, "2")
    expected = sacrebleu.corpus_bleu(translations, [references], tokenize="zh").score
    assert 50 < score(np.arange(1))["bleu"] == pytest.approx(expected) and "tok:zh" in signatures["bleu"]


def test_an_exact_match_forgives_only_outer_spaces_and_the_form_of_accents():
    texts = [" Café\n", unicodedata.normalize("NFD", "Café"), "b", "café", "Cafe", "Café.", "C"]
    assert [scores_of(text, "Café", "b")["exact_match"] for text in texts] == [1, 1, 1, 0, 0, 0, 0]


def test_the_registered_metrics_give_the_same_five_scores():
    losses, tokens = EVERY * 0.5, EVERY + 1
    outcomes = Outcomes.of_objects("texts", PREDICTIONS, map(tuple, REFERENCES))
    outcomes = replace(outcomes, losses=losses, loss_counts=tokens)
    score, signatures = metrics.text_scores(PREDICTIONS, REFERENCES, losses=losses, tokens=tokens)
    found = {name: metric(name).compute(outcomes) for name in ("loss", "perplexity", "exact_match", "rouge_l", "bleu")}
    assert found == pytest.approx(score(EVERY))
    assert found["perplexity"] == pytest.approx(math.exp(losses.sum() / tokens.sum()))
    assert metric("bleu").signature(outcomes) == signatures["bleu"]
    assert metric("accuracy").compute(Outcomes.of_objects("texts", ["a", "a"], [("b", "a"), "ab"])) == 0.5


def test_a_row_with_no_reference_counts_only_in_the_loss():
    losses = {"losses": np.array([6.0, 2.0]), "tokens": np.array([3, 1])}
    score, _ = metrics.text_scores(["", "a b c d"], [[], "a b c d"], **losses)
    alone = {"loss": 2, "perplexity": math.exp(2)}
    assert score(np.arange(2)) == pytest.approx(alone | {"exact_match": 1, "rouge_l": 1, "bleu": 100})
    score, signatures = metrics.text_scores(["", ""], [[], []], **losses)
    assert score(np.arange(2)) == pytest.approx(alone) and not signatures


def test_resamples_do_not_work_a_row_out_again(monkeypatch):
    calls = []
    monkeypatch.setattr(text_metrics, "rouge_l", lambda text, truth: calls.append((text, truth)) or text in truth)
    outcomes = Outcomes.of_objects("texts", ["a", "b", "x"], [("a", "c"), "b", ("d", "e")])
    drawn, rouge = drawing_from(outcomes), metric("rouge_l")
    statistic = Statistic(["rouge_l"], lambda draw: {"rouge_l": rouge.compute(drawn(draw))}, 1e6)
    low, high = Bootstrap(np.arange(3)).intervals(statistic, {"rouge_l": rouge.compute(outcomes)})["rouge_l"]
    assert low < 2 / 3 < high
    assert len(calls) == len(set(calls)) and all(isinstance(text, str) for text, _ in calls)
