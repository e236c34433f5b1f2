"""What is not known of other people's weights is found out or asked for, and what is known reaches an export."""

import json
import zipfile
from pathlib import Path

import pytest
from safetensors.numpy import load_file, save_file

import zoo_core
from foreign_models import RERANKER, write_model
from helpers import FIXTURES
from text_samples import write

UNNAMED = {"config.json": {"id2label": {0: "LABEL_0", 1: "LABEL_1"}}}


def labelled(*labels):
    return write("a.jsonl", [{"text": f"the film {n}", "label": labels[n % 2]} for n in range(10)])


@pytest.mark.parametrize("labels", [("negative", "positive"), (1, 2)])
def test_unnamed_outputs_do_not_get_the_labels_of_the_data(labels, zoo):
    command = ["import", "bert-glue", write_model("model", UNNAMED), "--data", labelled(*labels), "--out", "run"]
    assert zoo(*command).refused("does not name its 2 outputs", "recipe.labels")
    assert zoo(*command, "--set", f"recipe.labels={labels[1]},{labels[0]}").status == 0
    assert list(zoo_core.load("run").predict(["a"])[0]["probabilities"]) == [str(labels[1]), str(labels[0])]


def test_labels_that_are_the_numbers_of_the_outputs_need_no_names():
    zoo_core.import_model("bert-glue", write_model("model", UNNAMED), data=labelled(1, 0), out="run")
    assert list(zoo_core.load("run").predict(["a"])[0]["probabilities"]) == ["0", "1"]


@pytest.mark.parametrize(
    ("files", "activation", "problem_type"),
    [
        ({"config.json": {"id2label": {0: "LABEL_0"}}}, "linear.Identity", "regression"),
        (RERANKER, "activation.Sigmoid", None),
    ],
)
def test_an_exported_number_names_its_activation_for_both_libraries(files, activation, problem_type):
    """Unless they are told otherwise, CrossEncoder and transformers' pipeline put one output through a sigmoid."""
    run = zoo_core.import_model("bert-glue", write_model("model", files), out="run").run
    zoo_core.load(run).export("huggingface", "exported")
    config = json.loads(Path("exported/config.json").read_text())
    assert config["sentence_transformers"] == {"activation_fn": f"torch.nn.modules.{activation}"}
    assert config.get("problem_type") == problem_type


@pytest.fixture
def reader():
    """A random model that finds the first token, which stands for no answer, likelier than any span."""
    zipfile.ZipFile(FIXTURES / "encoders.zip").extractall()
    folder = Path("distilbert/QuestionAnswering")
    tensors = load_file(folder / "model.safetensors")
    positions = tensors["distilbert.embeddings.position_embeddings.weight"]
    positions[0, 0], positions[1:, 0] = 100, -100
    tensors["qa_outputs.weight"][:] = 0
    tensors["qa_outputs.weight"][:, 0] = 1
    save_file(tensors, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize(("datasets", "abstains"), [("- rajpurkar/squad_v2", True), ("- squad", False)])
def test_a_model_card_tells_whether_a_question_may_go_unanswered(datasets, abstains, reader):
    (reader / "README.md").write_text(f"---\ndatasets:\n{datasets}\n---\nA model.\n")
    model = zoo_core.load(zoo_core.import_model("bert-glue", reader, out="run").run)
    assert (model.predict([("who ?", "it was ada")])[0]["prediction"] == "") == abstains


def test_where_neither_its_files_nor_its_answers_tell_zoo_asks(reader, zoo):
    assert zoo("import", "bert-glue", reader, "--out", "run").refused("recipe.no_answer=true")
    assert zoo("import", "bert-glue", reader, "--out", "run", "--set", "recipe.no_answer=false").status == 0


@pytest.mark.pretrained
@pytest.mark.parametrize(
    ("name", "abstains"),
    [("deepset/tinyroberta-squad2", True), ("distilbert/distilbert-base-cased-distilled-squad", False)],
)
def test_a_published_reader_shows_by_its_answers_whether_it_learned_to_abstain(name, abstains, monkeypatch):
    monkeypatch.setattr("zoo_text.heads.questions._abstains_by_card", lambda weights: None)
    model = zoo_core.load(zoo_core.import_model("bert-glue", name, out="run").run)
    context = "Ada Lovelace was born in London."
    found, missing = model.predict([("Where was Ada born?", context), ("What does the cat eat?", context)])
    assert found["prediction"] == "London" and (missing["prediction"] == "") == abstains
