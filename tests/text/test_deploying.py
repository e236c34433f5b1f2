"""Each head in a loaded model, in int8 and in ONNX."""

import json

import numpy as np
import pytest

import zoo_core
from zoo_core.ops import precision

INPUTS = {
    "SequenceClassification": ["the film was bad", "play the film , " * 3],
    "TokenClassification": ["the film was bad", "play the film , " * 40],
    "QuestionAnswering": [["Who was bad ?", "The film was bad ."], "Who ? [SEP] " + "play the film , " * 40 + "bad"],
    "MultipleChoice": [
        "the film was [SEP] bad [SEP] a play",
        {"question": "Who was bad ?", "context": "The film was bad .", "choices": ["the film", "a play", "nobody"]},
    ],
}


def imported(models, encoder, head):
    return zoo_core.import_model("bert-glue", models / encoder / head, out=head).run


def logits(model, inputs):
    """What the network gave for each sequence."""
    model.predict(inputs[:1])  # the first call runs the probes too
    found, decode = [], model._task.decode
    model._task.decode = lambda rows, row, outputs: found.extend(outputs) or decode(rows, row, outputs)
    model.predict(inputs)
    return np.concatenate([values.ravel() for values in found])


@pytest.mark.end_to_end
@pytest.mark.parametrize("head", INPUTS)
@pytest.mark.parametrize("encoder", ["roberta", "modernbert"])
def test_int8_is_near_float32(models, encoder, head, monkeypatch):
    facts = precision.products()._replace(int8=True)
    monkeypatch.setattr(precision, "products", lambda: facts)
    run = imported(models, encoder, head)
    exact, rounded = (logits(zoo_core.load(run, precision=name), INPUTS[head]) for name in ("float32", "int8"))
    assert np.corrcoef(exact, rounded)[0, 1] > 0.97 and (exact != rounded).any()  # large random weights magnify errors


@pytest.mark.end_to_end
@pytest.mark.parametrize("head", ["QuestionAnswering", "TokenClassification"])
def test_a_head_on_tokens_exports_to_onnx(models, head):
    import onnxruntime

    zoo_core.load(imported(models, "roberta", head)).export("onnx", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    for answer in json.loads((models / "roberta" / head / "answers.json").read_text()):
        ids = np.array([answer["ids"]], np.int32)
        (found,) = session.run(None, {"input_ids": ids, "attention_mask": np.ones_like(ids)})
        np.testing.assert_allclose(found[0], answer["outputs"], atol=1e-4)
