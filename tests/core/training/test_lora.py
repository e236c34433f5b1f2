"""`train.lora` on a plugin's network of stock cells."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from mindspore import Tensor
from safetensors.numpy import load_file

import zoo_core
from helpers import assert_same_run, job_of, last_tensors
from zoo_core.config.settings import TrainOptions
from zoo_core.runs.stored import StoredModel
from zoo_core.training.lora import rate_with_lora

pytestmark = pytest.mark.end_to_end

SOURCE = '''
import numpy as np
from mindspore import nn
from zoo_arrays import ArrayRecipe

class Two(ArrayRecipe):
    """Three dense layers, and two classes."""

    classes = 2

    def sample(self):
        inputs = np.random.default_rng(0).normal(size=(100, 4))
        return inputs, np.array(list("abc"))[inputs[:, : self.classes].argmax(1)]

    def network(self, shape, outputs):
        layers = nn.Dense(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(p=0.1), nn.Dense(16, 8)
        return nn.SequentialCell(*layers, nn.Dense(8, outputs))

class Three(Two):
    """Three classes, so a new head."""

    classes = 3

class Adapting(Three):
    """It has LoRA by default."""

    defaults = {**Three.defaults, "train.lora": 4}
'''
RECIPES = {"two": "zoo_adapted:Two", "three": "zoo_adapted:Three", "adapting": "zoo_adapted:Adapting"}
QUICK = {"preset": "tiny", "train.mode": "pynative", "train.steps": 6}
LORA = QUICK | {"train.lora": 2, "train.init_from": "start"}
FACTORS = {f"{layer}.weight_lora_{factor}" for layer in (0, 4) for factor in "ab"}
HEAD, STATISTICS = {"5.weight", "5.bias"}, {"1.moving_mean", "1.moving_variance"}


@pytest.fixture(autouse=True)
def start(install, tmp_path_factory):
    install("zoo-adapted", {"recipes": RECIPES}, {"zoo_adapted.py": SOURCE})
    if not (run := tmp_path_factory.getbasetemp() / "start-of-lora").exists():
        zoo_core.train("two", options=QUICK, out=run)
    shutil.copytree(run, "start")
    return StoredModel(run).tensors()


def factors_of(layer):
    return {f"{layer}.weight_lora_a", f"{layer}.weight_lora_b"}


def trained(out="run", options=(), **arguments):
    return zoo_core.train("three", options=LORA | dict(options), out=out, **arguments)


def trainable(options, folder, recipe="three"):
    network = job_of(recipe, LORA | options, folder / "job").task.network
    return {path for path, weight in network.parameters_and_names() if weight.requires_grad}


def merged(base, adapter, scale):
    weights = base | {path: values for path, values in adapter.items() if path not in FACTORS}
    updates = {f"{n}.weight": adapter[f"{n}.weight_lora_b"] @ adapter[f"{n}.weight_lora_a"] for n in (0, 4)}
    return weights | {path: weights[path] + scale * update for path, update in updates.items()}


def test_a_checkpoint_holds_what_changes_and_the_run_opens_merged_without_its_start_weights(start, capsys):
    result = trained(options={"train.lora_alpha": 3, "train.save_every": 1, "train.eval_every": 0})
    assert "LoRA of rank 2 adapts 2 dense layers, so 115 of 307 weights train" in capsys.readouterr().err
    shutil.rmtree("start")
    before, adapter = (load_file(f"run/checkpoints/step-{step}/adapter.safetensors") for step in (5, 6))
    assert adapter.keys() == FACTORS | HEAD | STATISTICS and adapter["4.weight_lora_b"].all()
    slots = {name for name in load_file("run/checkpoints/step-6/state.safetensors") if "/mean/" in name}
    assert {name.rpartition("/")[2] for name in slots} == FACTORS | HEAD

    model, expected = zoo_core.load("run"), merged(start, adapter, 1.5)
    assert model.evaluate().metrics == pytest.approx(result.metrics, 1e-5)
    found = {path: weight.asnumpy() for path, weight in model.network.parameters_and_names()}
    assert found.keys() == start.keys()
    mean = StoredModel("run", average=2).tensors()
    for path, values in merged(start, before, 1.5).items():
        np.testing.assert_allclose(found[path], expected[path], atol=1e-6)
        np.testing.assert_allclose(mean[path], (values + expected[path]) / 2, atol=1e-6)

    lora = model._task.lora
    assert (lora.rank, lora.alpha, lora.base, lora.revision) == (2, 3, str(Path("start").resolve()), None)
    assert lora.others.keys() == HEAD | STATISTICS
    np.testing.assert_array_equal(lora.factors["0.weight"][1], adapter["0.weight_lora_b"])
    assert zoo_core.load("run/checkpoints/step-5").evaluate().step == 5


def test_the_factors_start_as_in_peft_and_depend_on_the_seed_alone(tmp_path):
    def factors(name, options):
        network = job_of("three", LORA | {"train.lora": 64} | options, tmp_path / name).task.network
        return network[4].weight_lora_a.asnumpy(), network[4].weight_lora_b.asnumpy(), network[4].lora_scale

    down, up, scale = factors("one", {})
    assert (down.shape, up.shape, up.any(), float(scale)) == ((64, 16), (8, 64), False, 2)
    assert 0.99 < np.abs(down).max() * 16**0.5 <= 1 and down.std() == pytest.approx((3 * 16) ** -0.5, 0.05)
    np.testing.assert_array_equal(factors("fewer", {"train.lora_layers": "4"})[0], down)
    assert not np.allclose(factors("other", {"train.seed": 1})[0], down)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"train.lora_layers": "*,!0"}, factors_of(4) | HEAD),
        ({"train.freeze": "4.weight,5.bias"}, factors_of(0) | {"5.weight"}),
        ({"train.lora_full": "4,*.gamma"}, factors_of(0) | HEAD | {"4.weight", "4.bias", "1.gamma"}),
    ],
)
def test_patterns_choose_what_trains(options, expected, tmp_path):
    assert trainable(options, tmp_path) == expected


def test_a_head_that_the_start_weights_supply_is_adapted_too(tmp_path):
    assert trainable({}, tmp_path, "two") == FACTORS | factors_of(5)


def test_from_scratch_a_rank_that_was_asked_for_adapts_random_layers_and_the_rest_trains(tmp_path, capsys):
    found = trainable({"train.init_from": "scratch", "train.lora_layers": "0,4"}, tmp_path)
    assert found == FACTORS | HEAD | {"0.bias", "4.bias", "1.gamma", "1.beta"}
    assert "LoRA adapts random dense layers" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("recipe", "options", "rank", "multiple"),
    [
        ("adapting", {}, 0, 1),
        ("adapting", {"train.init_from": "start"}, 4, 1),
        ("adapting", {"train.init_from": "start", "train.lora": 0}, 0, 0.1),
        ("three", {"train.init_from": "start", "train.lora": 2}, 2, 10),
        ("three", {"train.init_from": "start", "train.lora": 2, "train.lr": 1e-4}, 2, 1),
    ],
)
def test_the_start_weights_decide_the_rank_and_that_the_rate(recipe, options, rank, multiple, tmp_path, monkeypatch):
    import zoo_adapted

    monkeypatch.setattr(zoo_adapted.Two, "presets", {"tiny": {"train.lr": 1e-4}})
    job = job_of(recipe, QUICK | options, tmp_path / "job")
    assert (job.config.train.lora, job.plan[0].lr) == (rank, pytest.approx(1e-4 * multiple))


def test_the_proposed_rate_has_bounds_and_is_never_lower():
    options = TrainOptions(lora=8, init_from="start")
    assert [rate_with_lora(rate, options) for rate in (2e-5, 8e-5, 3e-4, 0.1)] == [5e-4, 8e-4, 1e-3, 0.1]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["train.lora=2", "train.lora_layers=1"], ["matches no dense layer"]),
        (["train.lora=2", "train.lora_layers=5"], ["no layer to adapt", "train.lora=0"]),
        (["train.lora_alpha=4"], ["does nothing without LoRA"]),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(settings, words, zoo):
    sets = [word for setting in settings for word in ("--set", setting)]
    assert zoo("train", "three", "--init-from", "start", *sets, "--dry-run").refused(*words)


def test_a_lone_adapter_another_base_and_a_damaged_base_are_refused(zoo):
    for out, seed in (("run", 0), ("other", 1)):
        trained(out, {"train.steps": 1, "train.evaluate": False}, seed=seed)
    shutil.copytree("run/checkpoints/step-1", "copied")
    assert zoo("eval", "copied").refused("only a LoRA adapter")
    for source in ("copied", "run/checkpoints/step-1/adapter.safetensors"):
        assert zoo("train", "three", "--init-from", source).refused("only a LoRA adapter")
    shutil.move("copied", "other/checkpoints/step-2")
    assert zoo("eval", "other").refused("not for the base weights")
    base = Path("run/checkpoints/base/weights.safetensors")
    base.write_bytes(base.read_bytes()[:-1] + b"\x01")
    assert zoo("eval", "run").refused("base weights", "wrong checksum")
    assert zoo("train", "three", "--out", "run", "--resume").refused("base weights", "wrong checksum")
    assert Path("run/checkpoints/step-1").is_dir()


def test_a_group_that_names_a_matrix_and_layer_decay_reach_its_factors():
    def first_update(out, options):
        trained(out, {"train.steps": 1, "optimizer.name": "momentum", "schedule.warmup": 0, **options})
        return last_tensors(out)

    plain = first_update("plain", {})
    moved = first_update("groups", {"train.groups": '[{match="4.weight", lr_scale=6}]', "train.layer_decay": 0.5})
    for path, multiple in {"0.weight_lora_b": 1 / 8, "4.weight_lora_b": 3}.items():
        assert plain[path].any()
        np.testing.assert_allclose(moved[path], multiple * plain[path], rtol=1e-4)


@pytest.mark.parametrize("options", [{}, {"wrap_cells.ema": True}])
def test_it_resumes_exactly_with_its_start_weights_gone(options):
    whole = trained("whole", options)
    trained("broken", options, stop_after=3)
    shutil.copytree("broken", "unsaved")
    shutil.rmtree("unsaved/checkpoints/step-3")
    shutil.rmtree("start")
    for out in ("broken", "unsaved"):
        assert zoo_core.train("three", out=out, resume=True).metrics == whole.metrics
        assert_same_run("whole", out)
    assert zoo_core.load("broken").evaluate().metrics == pytest.approx(whole.metrics, 1e-5)


def test_frozen_weights_that_a_task_sets_are_saved(monkeypatch):
    import zoo_adapted

    def phases(self, setup, task):
        def initialize(rows):
            task.network[4].weight.set_data(Tensor(np.eye(8, 16, dtype=np.float32)))
            task.network[4].bias.set_data(Tensor(np.ones(8, np.float32)))

        return [replace(phase, initialize=initialize) for phase in usual(self, setup, task)]

    usual = zoo_adapted.Two.phases
    monkeypatch.setattr(zoo_adapted.Two, "phases", phases)
    result, model = trained(), zoo_core.load("run")
    assert model.evaluate().metrics == pytest.approx(result.metrics, 1e-5)
    np.testing.assert_array_equal(last_tensors("run")["4.weight"], np.eye(8, 16))
    assert "4.weight" in model._task.lora.others.keys() - model._task.lora.factors.keys()
    np.testing.assert_array_equal(model.network[4].bias.asnumpy(), 1)


def test_the_probes_notice_an_adapter_that_is_not_merged(monkeypatch):
    trained(options={"train.steps": 20}, lr=0.02)
    monkeypatch.setattr("zoo_core.runs.lora._joined", lambda stored, path, axis: 0 * stored[0][path])
    with pytest.raises(zoo_core.UserError, match="no longer the model"):
        zoo_core.load("run").evaluate()


def test_another_run_starts_from_the_merged_weights():
    trained()
    trained("second", {"train.init_from": "run", "train.steps": 1})
    base, expected = load_file("second/checkpoints/base/weights.safetensors"), StoredModel("run").tensors()
    assert base.keys() == expected.keys() and all(np.array_equal(base[path], expected[path]) for path in base)
    assert json.loads(Path("second/checkpoints/base/lora.json").read_text())["in_full"] == []


def test_a_table_that_is_most_of_the_model_is_adapted_and_no_matrix_gets_a_gradient(tmp_path):
    small = {"train.steps": 1, "train.evaluate": False, "model.max_positions": 40}
    zoo_core.train("bert-glue", options=QUICK | small, out="bert")
    options = {"preset": "tiny", "train.lora": 2, "train.init_from": "bert"}
    words = "encoder.embeddings.words.weight"
    job = job_of("bert-glue", options, tmp_path / "job")
    assert job.lora.plan.tables == [words] and len(job.lora.plan.layers) == 8
    step = job.step_for(job.plan[0])
    step.gradients(job.loader.batches(0), 0)
    [graph] = step._gradients._graphs.values()
    kernels = set(re.findall(r"\.so:(\w+)", graph.get_func_graph_proto().decode(errors="ignore")))
    assert any(name.startswith("low_rank_dense_back") for name in kernels)
    assert not any(name.startswith(("dense_to_weight", "dense_to_bias")) for name in kernels)
    for number, other in enumerate([{"train.lora_tables": ""}, {"train.lora_layers": "*.query"}]):
        assert job_of("bert-glue", options | other, tmp_path / str(number)).lora.plan.tables == []


def test_a_wrap_cell_that_replaces_the_weights_is_refused(zoo):
    ternary = ["--set", "wrap_cells.ternary-weights.matrices=*.weight"]
    assert zoo("train", "three", "--set", "train.lora=2", *ternary).refused("ternary-weights", "train.lora=0")
