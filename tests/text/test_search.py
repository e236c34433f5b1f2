"""Prompts, the metrics of search, questions with passages, hard negatives, and rerankers."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from sklearn.metrics import ndcg_score

import zoo_core
from foreign_models import MEAN, write_model
from helpers import FIXTURES, assert_same_run, code_blocks, gradients_of, job_of
from predict_from_export import Export
from reading import examples_in, splits_of
from serving_helpers import served
from text_samples import write
from zoo_core import metrics
from zoo_datasets import SentencePairs

REAL = json.loads((FIXTURES / "search_answers.json").read_text(encoding="utf-8"))
EAGER = {"train.mode": "pynative", "model.dropout": 0.0}
WORDS = ["bad", "the film", "a play", "wonderful", "start to finish", "was not", "film , bad", "not a film", "play bad"]
PAIRS = [{"query": WORDS[a], "passage": WORDS[b]} for a, b in ((0, 1), (0, 2), (3, 4), (5, 1), (6, 7))]
PROMPTS = {"query": "the ", "passage": "a play "}


def vectors(model, inputs):
    return np.array([answer["prediction"] for answer in model.predict(inputs)])


def imported(name="model", recipe="sentence-embedding", **options):
    return zoo_core.import_model(recipe, name, out=f"{Path(name).name}-run", options=options).run


@pytest.fixture
def prompted():
    """A run with prompts, and one of the same weights without."""
    write_model("prompted", MEAN | {"config_sentence_transformers.json": {"prompts": PROMPTS}})
    return imported("prompted"), zoo_core.load(imported(write_model("plain", MEAN)))


def test_a_query_and_a_document_get_their_prompts_once(prompted):
    model, plain = zoo_core.load(prompted[0]), prompted[1]
    query, document = vectors(plain, ["the film", "a play film"])
    inputs = ["film", "the film", {"query": "film"}, {"document": "film"}, "a play film"]
    np.testing.assert_allclose(vectors(model, inputs), [query] * 3 + [document] * 2, atol=1e-6)
    np.testing.assert_allclose(model.predict([["film", "film"]])[0]["second"], document, atol=1e-6)
    as_documents = zoo_core.load(prompted[0], options={"data.role": "document"})
    by_column = model.predict(data=write("a.jsonl", [{"passage": "film"}]))[0]["prediction"]
    np.testing.assert_allclose([*vectors(as_documents, ["film"]), by_column], [document] * 2, atol=1e-6)


@pytest.mark.end_to_end
def test_the_prompts_reach_training_the_server_and_both_exports(prompted):
    run, plain = prompted
    options = EAGER | {"train.init_from": run, "train.evaluate": False, "data.path": str(write("a.jsonl", PAIRS))}
    job = job_of("sentence-embedding", options, Path("job"))
    wanted = [next(iter(job.task.tokenizer.split([text], 99, [""]))).ids for text in ("the bad", "a play the film")]
    assert [job.task.part(job.rows, "ids", 0, part)[1:-1].tolist() for part in (0, 1)] == wanted

    query, document = vectors(plain, ["the film", "a play film"])
    with served(run) as server:
        for kind, vector in ((None, query), ("query", query), ("search_document", document)):
            (found,) = server.call("/v1/embeddings", {"input": "film", "input_type": kind}).json["data"]
            np.testing.assert_allclose(found["embedding"], vector, atol=1e-6)
    zoo_core.load(run).export("onnx", "model.onnx")
    alone = [Export(Path("model.onnx")).predict(each)["prediction"] for each in ("film", {"document": "film"})]
    zoo_core.load(run).export("huggingface", "exported")
    again = vectors(zoo_core.load(imported("exported")), ["film", {"document": "film"}])
    np.testing.assert_allclose([*alone, *again], [query, document] * 2, atol=1e-5)


@pytest.mark.pretrained
@pytest.mark.parametrize(
    "name", ["intfloat/e5-small-v2", pytest.param("sentence-transformers/all-mpnet-base-v2", marks=pytest.mark.slow)]
)
def test_a_published_embedder_gives_the_vectors_of_sentence_transformers(name):
    zoo_core.load(run := imported(name)).export("huggingface", "exported")
    inputs = [*REAL["queries"], *({"document": text} for text in REAL["documents"])]
    for model in map(zoo_core.load, (run, imported("exported"))):
        np.testing.assert_allclose(
            vectors(model, inputs)[:, ::16], REAL[name]["queries"] + REAL[name]["documents"], atol=1e-5
        )


@pytest.mark.pretrained
def test_the_manuals_search_with_faiss_finds_the_document():
    zoo_core.import_model("sentence-embedding", "sentence-transformers/all-MiniLM-L6-v2", out="embedder")
    program = code_blocks("docs/search.md", "python")[0] + "print(best)"
    found = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True)
    assert found.stdout.strip() == "The old mill stands by the river."


@pytest.mark.pretrained
def test_a_published_reranker_gives_the_scores_of_sentence_transformers():
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    zoo_core.load(run := imported(name, "reranker")).export("huggingface", "exported")
    pairs = [[query, document] for query in REAL["queries"] for document in REAL["documents"]]
    for model in map(zoo_core.load, (run, imported("exported", "reranker"))):
        np.testing.assert_allclose(vectors(model, pairs), REAL[name]["scores"], atol=1e-4)


@given(st.integers(0, 999))
def test_the_metrics_of_search_equal_those_of_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    scores, is_match = rng.random((6, 30)), rng.random((6, 30)) < 0.2
    is_match[:, 0] = True
    in_order = np.take_along_axis(is_match, np.argsort(-scores), 1)
    assert metrics.search([np.flatnonzero(row) + 1 for row in in_order]) == pytest.approx({
        "ndcg_at_10": ndcg_score(is_match, scores, k=10),
        "mrr": np.mean(1 / (in_order.argmax(1) + 1)),
        "accuracy": in_order[:, 0].mean(),
        "recall_at_1": np.mean(in_order[:, 0] / is_match.sum(1)),
        "recall_at_10": np.mean(in_order[:, :10].sum(1) / is_match.sum(1)),
    })  # fmt: skip


def test_a_query_ranks_all_the_documents_of_the_split_and_of_a_corpus():
    run, queries, documents = imported(write_model("model", MEAN)), [0, 3, 5, 6], [1, 2, 4, 7, 8]
    Path("corpus.txt").write_text(f"{WORDS[8]}\n\n{WORDS[1]}\n")
    options = {"data.corpus": "corpus.txt", "train.metrics": "recall_at_k,ndcg_at_k"}
    model = zoo_core.load(run, options=options | {"metrics.recall_at_k.k": 2, "metrics.ndcg_at_k.k": 3})
    found, scores = vectors(model, WORDS), model.evaluate(write("a.jsonl", PAIRS)).metrics
    cosines = found[queries] @ found[documents].T
    is_match = np.array([[{"query": WORDS[q], "passage": WORDS[d]} in PAIRS for d in documents] for q in queries])
    in_order = np.take_along_axis(is_match, np.argsort(-cosines), 1)
    assert scores["recall_at_k"] == pytest.approx(np.mean(in_order[:, :2].sum(1) / is_match.sum(1)))
    assert (scores["ndcg_at_10"], scores["ndcg_at_k"]) == pytest.approx(
        [ndcg_score(is_match, cosines, k=k) for k in (10, 3)]
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,document\n1,\n2,\n", "the column 'document' is empty"),
        ("id\n1\n2\n", "no one column of documents"),
        ("left,right\na mill by the river,a town on a hill\nthe old stone bridge,a road to the sea\n", "Name it"),
    ],
)
def test_a_corpus_without_one_column_of_documents_is_refused(content, cause):
    Path("corpus.csv").write_text(content)
    with pytest.raises(zoo_core.UserError, match=cause):
        SentencePairs().documents_in(Path("corpus.csv"))


def squad(articles=12):
    def paragraph(article, number):
        context = f"Mill {number} of town {article} stands by the river."
        answered = {
            "question": f"Where is mill {number} of town {article}?",
            "answers": [{"text": "river", "answer_start": 0}],
        }
        return {"context": context, "qas": [answered, {"question": "Who?", "answers": [], "is_impossible": True}]}

    return [{"title": f"town {a}", "paragraphs": [paragraph(a, n) for n in range(3)]} for a in range(articles)]


@pytest.mark.parametrize("as_table", [False, True])
def test_the_answered_questions_of_squad_are_pairs_and_whole_articles_are_held_out(as_table):
    file = write("squad.json", [{"data": squad()}])
    if as_table:
        rows = [
            {"title": article["title"], "context": each["context"], "question": asked["question"]}
            | {"answers": {"text": [answer["text"] for answer in asked["answers"]], "answer_start": []}}
            for article in squad()
            for each in article["paragraphs"]
            for asked in each["qas"]
        ]
        file = write("table.jsonl", rows)
    splits = splits_of(SentencePairs, file)
    assert next(iter(splits.whole_train)).texts == (
        "Where is mill 0 of town 0?",
        "Mill 0 of town 0 stands by the river.",
    )
    trained, held = ([example.row.cells["title"] for example in split] for split in (splits.train, splits.scored[0]))
    assert len(trained) + len(held) == 36 and held and not set(trained) & set(held)


def test_a_table_of_questions_pairs_them_with_their_passages_and_not_their_answers():
    rows = [
        {"question": f"Where is {n}?", "answer": "here", "answer_start": 5 + n, "context": f"{n} is here."}
        for n in range(4)
    ]
    assert examples_in(SentencePairs, write("a.jsonl", rows))[0].texts == ("Where is 0?", "0 is here.")


@pytest.mark.end_to_end
def test_the_start_model_mines_the_nearest_documents_that_do_not_match():
    found = vectors(zoo_core.load(imported(write_model("model", MEAN))), WORDS)
    options = EAGER | {"train.init_from": "model", "train.evaluate": False, "train.batch_size": 5, "train.epochs": 1}
    job = job_of(
        "sentence-embedding",
        options | {"data.path": str(write("a.jsonl", PAIRS)), "recipe.hard_negatives": 1},
        Path("job"),
    )
    pairs = [(WORDS.index(row["query"]), WORDS.index(row["passage"])) for row in PAIRS]
    matches = {query: [d for q, d in pairs if q == query] for query, _ in pairs}

    def hardest(query):
        others = [d for d in (1, 2, 4, 7) if d not in matches[query]]
        return sorted(others, key=lambda d: -found[query] @ found[d])[:1]

    later = [d for query, match in pairs for d in (match, *hardest(query))]
    assert len(later) > len(pairs)
    candidates = [[match, *(d for d in later if d not in matches[query])] for query, match in pairs]
    wanted = -np.mean(
        [log_softmax(20 * found[each] @ found[q])[0] for (q, _), each in zip(pairs, candidates, strict=True)]
    )
    assert gradients_of(job, job.loader.batches(0))[0][0] == pytest.approx(wanted, abs=1e-4)


def test_a_near_copy_of_a_match_is_no_negative():
    texts = ["the old mill stands by the river", "The old mill stands by the river!", "the mill is red", "it rains"]
    rows = [{"query": f"where is the old mill {n}", "passage": text} for n, text in enumerate(texts)]
    options = {"preset": "tiny", "data.path": str(write("a.jsonl", rows)), "train.evaluate": False}
    assert job_of("reranker", options, Path("job")).task.mined[:2].tolist() == [[2, 3], [2, 3]]


@pytest.mark.end_to_end
def test_a_reranker_learns_from_its_candidates_and_is_scored_on_those_of_the_retriever():
    found = vectors(zoo_core.load(retriever := imported(write_model("model", MEAN))), WORDS)
    rows = [row | {"negative": WORDS[8]} for row in PAIRS]
    options = EAGER | {"recipe.retriever": retriever, "recipe.hard_negatives": 0, "recipe.candidates": 3}
    options |= {"data.path": str(write("a.jsonl", rows)), "train.init_from": "model", "train.batch_size": 5}
    run = zoo_core.train("reranker", options=options, steps=1, lr=1e-12, evaluate=False, out="run").run
    model = zoo_core.load(run)
    scores = [vectors(model, [[row["query"], row[name]] for name in ("passage", "negative")]) for row in rows]
    loss = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[0])["loss"]
    assert loss == pytest.approx(-np.mean(log_softmax(scores, 1)[:, 0]), abs=1e-4)

    ranks, first = [], []
    for query in (0, 3, 5, 6):
        matches = [WORDS.index(row["passage"]) for row in PAIRS if row["query"] == WORDS[query]]
        nearest = sorted((1, 2, 4, 7, 8), key=lambda d: -found[query] @ found[d])[:3]
        order = np.array(nearest)[np.argsort(-vectors(model, [[WORDS[query], WORDS[d]] for d in nearest]))].tolist()
        ranks.append(sorted(order.index(d) + 1 if d in order else np.inf for d in matches))
        first.append((nearest[0] in matches) / len(matches))
    wanted = metrics.search(ranks) | {"retriever_recall_at_1": np.mean(first)}
    assert model.evaluate("a.jsonl").metrics == pytest.approx(wanted)


@pytest.mark.end_to_end
def test_a_reranker_learns_from_scored_pairs_and_resumes_exactly():
    rows = [{"query": query, "document": text, "score": 3 * ("bad" in text)} for query in WORDS for text in WORDS]
    arguments = {"preset": "tiny", "data": write("a.jsonl", rows), "options": {"train.mode": "pynative"}}
    assert zoo_core.train("reranker", out="whole", **arguments).metrics["pearson"] > 0.9
    zoo_core.train("reranker", out="broken", stop_after=3, **arguments)
    zoo_core.train("reranker", out="broken", resume=True)
    assert_same_run("whole", "broken")


@pytest.mark.end_to_end
def test_coheres_client_gets_the_scores_of_predict(tiny_run, zoo):
    import cohere

    runs = {name: tiny_run(name).run for name in ("reranker", "sentence-embedding", "bert-glue")}
    query, documents = "where is the red car", ["the red car is old", "the red car is in the hall", "", "a hat " * 200]
    answers = zoo("predict", runs["reranker"], *(f"{query} [SEP] {text}" for text in documents), "--json").json
    scores = [answer["prediction"] for answer in answers]
    best = np.argsort(scores)[::-1].tolist()
    with served(*(f"{name}={run}" for name, run in runs.items())) as server:
        first, second = cohere.Client("none", base_url=server.url), cohere.ClientV2("none", base_url=server.url)
        for client in (first, second):
            results = client.rerank(model="reranker", query=query, documents=documents, top_n=3).results
            assert [result.index for result in results] == best[:3]
            assert [result.relevance_score for result in results] == pytest.approx(
                [scores[n] for n in best[:3]], abs=1e-5
            )
        objects = [{"text": text} for text in documents]
        results = first.rerank(model="reranker", query=query, documents=objects, return_documents=True).results
        assert [result.document.text for result in results] == [documents[n] for n in best]
        assert first.rerank(model="reranker", query=query, documents=[]).results == []

        (result,) = first.rerank(model="sentence-embedding", query=query, documents=documents[:1]).results
        (pair,) = zoo_core.load(runs["sentence-embedding"]).predict([[query, documents[0]]])
        assert result.relevance_score == pytest.approx(pair["cosine"], abs=1e-5)
        for change, status in (({"model": "bert-glue"}, 400), ({"documents": [1]}, 400), ({"top_n": 0}, 400)):
            reply = server.call("/v1/rerank", {"model": "reranker", "query": query, "documents": documents} | change)
            assert reply.status == status
