"""A served model reads its columns by name, as `zoo predict` does."""

from pathlib import Path

import pytest

import zoo_core
from helpers import write_json_lines
from serving_helpers import served

QUERY, PASSAGES = (
    "where is the old mill",
    ("The old mill stands beside the river Aire.", "Pears ripen in early autumn."),
)


@pytest.mark.end_to_end
def test_a_request_without_the_text_is_refused():
    data = write_json_lines(Path("a.jsonl"), [{"message": f"a fine film {n}", "label": n % 2} for n in range(8)])
    zoo_core.train("bert-glue", data=data, preset="tiny", steps=1, evaluate=False, out="run")
    with served("run") as server:
        assert server.predict("run", {"customer": "Customer 1"}).refused(422, "customer", "'message'")
        assert server.predict("run", {"customer": "Customer 1", "message": "a fine film"}).status == 200


@pytest.mark.end_to_end
def test_a_served_pair_is_read_in_any_order_of_keys():
    rows = [{"query": QUERY, "passage": f"{PASSAGES[n % 2]} {n}", "label": n % 2} for n in range(8)]
    data = write_json_lines(Path("a.jsonl"), rows)
    zoo_core.train("bert-glue", data=data, preset="tiny", steps=1, evaluate=False, out="run")
    with served("run") as server:
        usual = server.predict("run", {"query": QUERY, "passage": PASSAGES[0]})
        turned = server.predict("run", {"passage": PASSAGES[0], "query": QUERY})
    assert usual.json == turned.json


@pytest.mark.pretrained
def test_an_imported_reranker_reads_the_query_first(zoo):
    assert zoo("import", "bert-glue", "cross-encoder/ms-marco-MiniLM-L6-v2", "--out", "run").status == 0
    rows, model = [{"passage": passage, "query": QUERY} for passage in PASSAGES], zoo_core.load("run")
    for answers in (model.predict(rows), model.predict(data=rows)):
        assert [answer["prediction"] for answer in answers] == pytest.approx([8.2008, -11.1915], abs=1e-3)
