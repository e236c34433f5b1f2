"""A real server, held to `zoo predict` through each protocol and its own client, and through its page in Chromium."""

import base64
import gzip
import io
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pytest
import tritonclient.http as triton
from PIL import Image
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from helpers import assert_close

TEXTS = ["a fine film", "it was dull, and far too long 电影"]
ROWS = [
    {"price": 12.1, "visits": 3, "device": "phone", "product": "p1"},
    {"price": 0.3, "visits": 40, "device": "never seen", "product": "p2"},
]


@pytest.fixture
def expected(zoo, runs):
    return lambda name, *inputs: zoo("predict", runs[name], *inputs, "--json").json


def line_of(row):
    return ",".join(map(str, row.values()))


def in_base64(content):
    return base64.b64encode(content).decode()


def png(width, height):
    Image.new("1", (width, height)).save(file := io.BytesIO(), "PNG")
    return in_base64(file.getvalue())


@pytest.mark.end_to_end
def test_texts_and_rows_get_the_answers_of_predict(server, expected):
    assert_close(server.predict("text", *TEXTS).json, expected("text", *TEXTS), 1e-5)
    assert_close(server.predict("table", *ROWS).json, expected("table", *map(line_of, ROWS)), 1e-5)
    packed = gzip.compress(json.dumps({"inputs": TEXTS}).encode())
    assert (
        server.call("/predict?model=text", packed, {"Content-Encoding": "gzip"}).json
        == server.predict("text", *TEXTS).json
    )
    assert server.predict("text").json == []


def test_questions_and_choices_get_the_answers_of_predict_by_each_protocol(server, expected):
    asked, choices = ["who was it ?", "it was ada"], ["ada", "bob", "eve"]
    answers = expected("questions", " [SEP] ".join(asked))
    by_column = dict(zip(("question", "context"), asked, strict=True))
    assert_close(server.predict("questions", asked, by_column).json, answers * 2, 1e-5)
    columns = {name: np.array([text], object) for name, text in by_column.items()}
    assert_close(list(map(json.loads, infer(server, "questions", **columns).as_numpy("answer"))), answers, 1e-5)

    answers = expected("choices", " [SEP] ".join([asked[0], *choices]))
    row = {"question": asked[0], "choices": choices}
    assert_close(server.predict("choices", row, [asked[0], *choices]).json, answers * 2, 1e-5)
    for arrays in ({"row": [json.dumps(row)]}, {"question": asked[:1], "choices": [choices]}):
        result = infer(server, "choices", **{name: np.array(values, object) for name, values in arrays.items()})
        assert_close(list(map(json.loads, result.as_numpy("answer"))), answers, 1e-5)
    assert server.predict("choices", ["who ?", "ada"]).refused(422, "second choice")


def test_an_image_may_come_as_base64_as_the_body_or_in_a_form(server, expected, photo):
    (answer,), encoded = expected("photos", "photo.jpg"), in_base64(photo)
    found = server.predict("photos", encoded, {"b64": encoded}, f"data:image/jpeg;base64,{encoded}").json
    assert_close(found, [answer | {"input": f"input {number}"} for number in (1, 2, 3)], 1e-5)
    assert_close(server.call("/predict?model=photos", photo, {"Content-Type": "image/jpeg"}).json, found[:1], 1e-5)
    part = b'--cut\r\nContent-Disposition: form-data; name="file"; filename="a.jpg"\r\n\r\n' + photo + b"\r\n"
    form = server.call(
        "/predict?model=photos", 2 * part + b"--cut--\r\n", {"Content-Type": "multipart/form-data; boundary=cut"}
    )
    assert_close(form.json, found[:2], 1e-5)


def test_a_string_is_never_a_path_or_a_url_to_an_image_model(server, photo):
    path = Path("photo.jpg").absolute()
    for given in (str(path), str(path.parent), path.as_uri(), f"{server.url}/health", {"path": str(path)}, [str(path)]):
        assert server.predict("photos", given).refused(422, "A path or a URL is never read")
    assert server.predict("photos", in_base64(str(path).encode())).refused(422, "not an image")
    with pytest.raises(InferenceServerException, match="never read"):
        infer(server, "photos", image=np.array([str(path).encode()], object))


def test_each_limit_and_each_mistake_has_its_status(server, photo):
    assert server.predict("text", *["a"] * 41).refused(413, "41 inputs", "40")
    assert server.predict("text", "a", "b" * 501).refused(413, "input 2", "501 characters")
    assert server.predict("photos", png(400, 300)).refused(413, "100,000 pixels")
    assert server.predict("photos", *[png(300, 300)] * 12).refused(413, "1,080,000 pixels")
    assert server.call("/predict", b"", {"Content-Length": "300001"}).refused(413, "300,000 bytes")
    assert server.call("/predict", gzip.compress(b" " * 10**7), {"Content-Encoding": "gzip"}).refused(413)
    assert server.predict("photos", in_base64(photo[: len(photo) // 2])).refused(422, "input 1")
    assert server.predict("text", "a", 7).refused(422, "input 2 must be a text")
    assert server.predict("table", {"price": 1}).refused(422, "input 1", "device")
    assert server.predict("other", "a").refused(404, "text, vectors")
    assert server.call("/predict", {"inputs": ["a"]}).refused(422, "several models")
    assert server.call("/predict", {"model": "text", "inputs": ["a"], "data": "x.csv"}).refused(422, "data")
    assert server.call("/predict", {"model": "text", "inputs": "a"}).refused(422, "inputs", "for example")
    for broken in (b"", b'{"inputs": ["\\ud800"]}', b"[" * 5000, b"\xff"):
        assert server.call("/predict", broken).refused(400, "not JSON")
    assert server.call("/nowhere").refused(404)


def test_requests_that_share_a_batch_each_get_their_own_answers(server, photo):
    good = [("photos", in_base64(photo), png(9, 9)), ("photos", png(9, 9)), ("text", *TEXTS), ("table", ROWS[0])]
    bad = [("photos", in_base64(photo[:900])), ("table", {"price": 1}), ("table", ROWS[1] | {"price": "dear"})]
    alone = [server.predict(*request) for request in good + bad]
    assert [reply.status for reply in alone] == [200] * len(good) + [422] * len(bad)
    with ThreadPoolExecutor(16) as pool:
        together = list(pool.map(lambda request: server.predict(*request), (good + bad) * 8))
    for ours, theirs in zip(together, alone * 8, strict=True):
        assert_close(json.loads(ours.content), json.loads(theirs.content), 1e-5)


def test_it_describes_itself_and_counts(server):
    assert server.call("/health").status == 200
    paths = server.call("/openapi.json").json["paths"]
    assert {"/predict", "/v1/embeddings", "/v2/models/{name}/infer", "/metrics"} <= paths.keys()
    assert "inputs" in paths["/predict"]["post"]["requestBody"]["content"]["application/json"]["schema"]["properties"]
    models = {model["name"]: model for model in server.call("/models").json["models"]}
    assert models["table"]["columns"] == list(ROWS[0]) and models["photos"]["input"] == "image"
    names = 'zoo_requests_total{route="/predict",status="200"}', 'zoo_batch_rows_sum{model="text"}'
    before = [server.metric(name) for name in names]
    server.predict("text", *TEXTS)
    assert [server.metric(name) - old for name, old in zip(names, before, strict=True)] == [1, 2]


def infer(server, model, binary=True, outputs=None, **arrays):
    inputs = [triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)) for name, array in arrays.items()]
    for tensor, array in zip(inputs, arrays.values(), strict=True):
        tensor.set_data_from_numpy(array, binary)
    with triton.InferenceServerClient(server.address) as client:
        return client.infer(model, inputs, outputs=outputs)


@pytest.mark.parametrize("binary", [True, False])
def test_tritons_client_gets_the_answers_of_predict(binary, server, expected):
    answers = expected("text", *TEXTS)
    wanted = [triton.InferRequestedOutput(name, binary) for name in ("prediction", "probabilities", "answer")]
    for texts in (np.array(TEXTS, object), np.array(TEXTS, object)[:, None]):
        result = infer(server, "text", binary, None if binary else wanted, text=texts)
        assert_close([json.loads(text) for text in result.as_numpy("answer")], answers, 1e-5)
        assert result.as_numpy("prediction").astype(str).tolist() == [answer["prediction"] for answer in answers]
        table = [list(answer["probabilities"].values()) for answer in answers]
        np.testing.assert_allclose(result.as_numpy("probabilities"), table, atol=1e-5)


def test_tritons_client_sends_tables_and_images_and_reads_the_metadata(server, expected, photo):
    types = {"price": np.float32, "visits": np.int64, "device": object, "product": object}
    columns = {name: np.array([row[name] for row in ROWS], dtype) for name, dtype in types.items()}
    for model, arrays, answers in (
        ("table", columns, expected("table", *map(line_of, ROWS))),
        ("table", {"row": np.array(list(map(json.dumps, ROWS)), object)}, server.predict("table", *ROWS).json),
        ("photos", {"image": np.array([photo], object)}, server.predict("photos", in_base64(photo)).json),
        ("vectors", {"text": np.array(TEXTS, object)}, expected("vectors", *TEXTS)),
    ):
        result = infer(server, model, **arrays)
        assert_close([json.loads(text) for text in result.as_numpy("answer")], answers, 1e-5)
    np.testing.assert_allclose(result.as_numpy("prediction"), [answer["prediction"] for answer in answers], atol=1e-5)
    with triton.InferenceServerClient(server.address) as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("text", "1")
        assert not client.is_model_ready("text", "2") and not client.is_model_ready("other")
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        assert client.get_model_config("photos")["input"][0]["data_type"] == "TYPE_STRING"
        assert len(client.get_model_repository_index()) == 8
        described = client.get_model_metadata("vectors")["outputs"][0]
        assert described == {"name": "prediction", "datatype": "FP32", "shape": [-1, len(answers[0]["prediction"])]}


@pytest.mark.parametrize(
    ("tensor", "rest"),
    [
        ({"shape": [2], "data": ["a"]}, b""),
        ({"shape": [1], "data": [1]}, b""),
        ({"shape": [1]}, b""),
        ({"shape": [1], "parameters": {"binary_data_size": 9}}, b"\1\0\0\0a"),
        ({"shape": [1], "parameters": {"binary_data_size": 5}}, b"\2\0\0\0a"),
        ({"shape": [2], "parameters": {"binary_data_size": 5}}, b"\1\0\0\0a"),
        ({"shape": [1], "datatype": "FP32", "parameters": {"binary_data_size": 3}}, b"abc"),
    ],
)
def test_a_tensor_that_is_not_what_it_says_is_refused(tensor, rest, server):
    head = json.dumps({"inputs": [{"name": "text", "datatype": "BYTES"} | tensor]}).encode()
    reply = server.call("/v2/models/text/infer", head + rest, {"Inference-Header-Content-Length": str(len(head))})
    assert reply.refused(400, "text cannot be read")


def test_openais_client_gets_the_vectors_of_predict(server, expected):
    vectors = [answer["prediction"] for answer in expected("vectors", *TEXTS)]
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client:
        for options in ({}, {"encoding_format": "float"}):
            found = client.embeddings.create(model="vectors", input=TEXTS, **options)
            np.testing.assert_allclose([item.embedding for item in found.data], vectors, atol=1e-5)
        assert client.embeddings.create(model="vectors", input="a").usage.prompt_tokens == 3  # with its two markers
        assert "vectors" in [model.id for model in client.models.list()]


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client:
        yield client


def test_embeddings_ignore_the_fields_of_other_providers(client):
    assert len(client.embeddings.create(model="vectors", input="a", extra_body={"drop_params": True}).data) == 1


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"model": "text"}, "/predict"),
        ({"input": [[1]]}, "check_embedding_ctx_length=False"),
        ({"input": 7}, "not as expected"),
        ({"dimensions": 1}, "have"),
    ],
)
def test_bad_input_for_embeddings_gets_400(wrong, words, client):
    with pytest.raises(openai.BadRequestError, match=words):
        client.embeddings.create(**{"model": "vectors", "input": "a"} | wrong)


def test_openais_client_finds_one_model(client):
    assert client.models.retrieve("vectors").id == "vectors"
    with pytest.raises(openai.NotFoundError, match="no model 'other'"):
        client.models.retrieve("other")


def test_an_output_may_name_a_content_type(server):
    texts = {"name": "text", "datatype": "BYTES", "shape": [2], "data": TEXTS}
    wanted = {"name": "prediction", "parameters": {"content_type": "str"}}
    (output,) = server.call("/v2/models/text/infer", {"inputs": [texts], "outputs": [wanted]}).json["outputs"]
    assert output["data"] == [answer["prediction"] for answer in server.predict("text", *TEXTS).json]


@pytest.mark.parametrize("binary", [True, False])
def test_no_rows_get_outputs_with_no_rows(binary, server):
    wanted = [triton.InferRequestedOutput(name, binary) for name in ("prediction", "probabilities")]
    result = infer(server, "text", binary, wanted, text=np.array([], object))
    assert [output["shape"] for output in result.get_response()["outputs"]] == [[0], [0, 2]]


def test_without_a_key_a_foreign_host_is_refused(server):
    for name in ("localhost", "LOCALHOST:9000", "127.0.0.1:1", "[::1]:8000"):
        assert server.call("/models", headers={"Host": name}).status == 200
    for name in ("evil.example", "localhost.evil.example:8000", "127.0.0.1.evil.example", "0.0.0.0:8000"):
        assert server.call("/models", headers={"Host": name}).refused(403, "--guarded-elsewhere")


def test_without_a_key_a_foreign_page_is_refused(server):
    request = "/predict?model=text", {"inputs": ["a"]}
    assert server.call(*request, {"Origin": server.url}).status == 200
    for origin in ("https://evil.example", "null", "http://127.0.0.1:1"):
        assert server.call(*request, {"Origin": origin, "Content-Type": "text/plain"}).refused(403, origin)


def test_a_form_is_held_to_the_limit_on_inputs(server):
    part, form = (
        b'--cut\r\nContent-Disposition: form-data; name="a"\r\n\r\nfine\r\n',
        "multipart/form-data; boundary=cut",
    )
    replies = [server.call("/predict?model=text", n * part + b"--cut--\r\n", {"Content-Type": form}) for n in (1, 99)]
    assert replies[0].json == server.predict("text", "fine").json and replies[1].refused(413, "40 parts")
    assert server.call("/predict?model=text", b"no form", {"Content-Type": form}).refused(400, "form")


@pytest.mark.end_to_end
def test_a_request_may_ask_for_an_explanation_and_the_likeliest_labels(server, expected):
    def ask(model, query, *inputs):
        return server.call(f"/predict?model={model}&{query}", json.dumps({"inputs": inputs}).encode())

    (answer,) = expected("text", TEXTS[0], "--explain", "--top-k", 1)
    assert_close(ask("text", "explain=true&top_k=1", TEXTS[0]).json, [answer], 1e-4)
    assert len(answer["probabilities"]) == 1 and answer["explanation"]
    assert ask("text", "explain=true", *TEXTS).status == 413
    assert ask("text", "top_k=0", "x").status == ask("entities", "explain=true", "x").status == 422
