"""`zoo check` on plugins with one deliberate fault each."""

import pytest

import zoo_core

FAULTY = """
import itertools
import numpy as np
from mindspore import Parameter, Tensor, nn, ops
import zoo_core
from toy_plugin import Toy, ToyTask

class Sound(Toy):
    "Fits a line."
    loss = "squared error"
    presets = {"demo": {}, "tiny": {}, "cpu": {}}

class Layer(nn.Cell):
    def __init__(self, change):
        super().__init__()
        self.dense, self.change = nn.Dense(3, 1), change
    def construct(self, x):
        return self.change(self.dense(x))

class Undocumented(Sound):
    "Has an option without a word."
    knob: int = 1

class NoCpu(Sound):
    presets = {"demo": {}, "tiny": {}}

class Idle(Sound):
    def task(self, setup):
        network = Layer(nn.Identity())
        network.spare = nn.Dense(2, 2)
        return ToyTask(network)

class Blind(Sound):
    def task(self, setup):
        return ToyTask(Layer(nn.Softmax()))

class Sluggish(Sound):
    "Its loss falls at every update, but by less than a tenth in all."
    presets = Sound.presets | {"tiny": {"train.lr": 1e-4, "train.batch_size": 50, "model.dropout": 0.0}}

class Signed(Sound):
    "Keeps state outside its parameters that changes nothing but the sign of a zero."
    tasks = itertools.count()
    def task(self, setup):
        network = Layer(nn.Identity())
        network.zero = Parameter(Tensor(np.float32([-0.0 if next(self.tasks) % 2 else 0.0])), requires_grad=False)
        return ToyTask(network)

class Drifting(Sound):
    scorings = itertools.count()
    def task(self, setup):
        task = ToyTask(Layer(nn.Identity()))
        task.score = lambda rows, outputs: {"loss": 1 + 1e-5 * next(self.scorings)}
        return task

class StockDropout(Sound):
    def task(self, setup):
        return ToyTask(Layer(nn.Dropout(p=0.3)))

class Thinning(nn.Cell):
    def construct(self, x):
        return ops.dropout(x, 0.3, self.training)

class OwnDropout(Sound):
    def task(self, setup):
        return ToyTask(Layer(Thinning()))

class Misfit(Sound):
    def task(self, setup):
        return ToyTask(Layer(nn.SequentialCell(nn.ReLU(), nn.Dense(77, 3))))

class Uncompilable(nn.Cell):
    def construct(self, x):
        import math
        return x * math.pi

class Eager(Sound):
    def task(self, setup):
        return ToyTask(Layer(Uncompilable()))

class Unseeded(Sound):
    def task(self, setup):
        network = Layer(nn.Identity())
        network.dense.bias.set_data(Tensor(np.random.default_rng().random(1, np.float32)))
        return ToyTask(network)

class Homesick(Sound):
    def prepare(self, setup, data):
        (setup.assets / "width").write_text("3")
        (setup.assets / "where").write_text(str(setup.assets / "width"))
    def task(self, setup):
        open((setup.assets / "where").read_text()).close()
        return ToyTask(Layer(nn.Identity()))

class Centre(nn.Cell):
    def construct(self, x):
        return x - x.mean()

class Neighbourly(Sound):
    def task(self, setup):
        return ToyTask(Layer(Centre()))

class Moody(nn.Cell):
    def construct(self, x):
        return x + float(not is_eager_now())

@ops.constexpr(reuse_result=False)
def is_eager_now():
    return zoo_core.runtime.compiled.is_eager()

class TwoFaced(Sound):
    def task(self, setup):
        return ToyTask(Layer(Moody()))

class Uncompiled(Sound):
    def task(self, setup):
        task = ToyTask(Layer(nn.Identity()))
        task.forward = lambda x: task.network(Tensor(x)).asnumpy()
        return task

class Forgetful(Sound):
    def prepare(self, setup, data):
        (setup.assets / "an empty folder").mkdir()
    def task(self, setup):
        task, shift = super().task(setup), (setup.assets / "an empty folder").is_dir()
        task.predict = lambda example, output: {"prediction": float(output) + shift}
        return task

class Unchanging(Sound):
    def task(self, setup):
        task = super().task(setup)
        lacking = np.ones((1, 1), bool)
        task.without_parts = lambda example: ([{"part": "x"}], lacking, task.encode([example], labels=False))
        return task

class Excused(Sound):
    "Says that a check does not suit it."
    unsuited_checks = {"batch-size": "Its rows see each other."}

class Lost(Sound):
    def search_space(self, defaults):
        return {"model.droput": "0:0.5"}

class Numbered(ToyTask):
    def review(self, rows, row, example, output):
        return {"prediction": "up", "probabilities": {"up": 0.6, "down": 0.4}, "input": "", "truth": 0}

class Nameless(Sound):
    def task(self, setup):
        return Numbered(setup.config.model.build())
"""
FAULTS = [
    ("Undocumented", "documented", "recipe.knob"),
    ("NoCpu", "presets", "cpu"),
    ("Idle", "gradients", "spare.weight"),
    ("Blind", "overfit", "train.lr"),
    ("Sluggish", "learns", "0.9 times"),
    ("Signed", "resume", "zero"),
    ("Drifting", "reload", "reloads to"),
    ("OwnDropout", "resume", "(Thinning). Use zoo_core.Dropout"),
    ("Misfit", "gradients", ".1 (Dense), whose first tensor has the shape"),
    ("Unseeded", "resume", "dense.bias"),
    ("Homesick", "reload", "setup.assets"),
    ("Neighbourly", "batch-size", "statistics of the batch"),
    ("TwoFaced", "compiled", "As a graph"),
    ("Uncompiled", "export", "graphs"),
    ("Forgetful", "one-file", "--format zoo"),
    ("Unchanging", "explain", "without_parts"),
    ("Lost", "search", "model.droput"),
    ("Nameless", "folds", "label's name"),
]


@pytest.fixture(autouse=True)
def faulty(toy, install):
    names = ["Sound", "StockDropout", "Eager", "Excused", *(name for name, _, _ in FAULTS)]
    install("zoo-faulty", {"recipes": {name: f"faulty:{name}" for name in names}}, {"faulty.py": FAULTY})


@pytest.mark.end_to_end
def test_a_sound_plugin_passes(zoo):
    assert zoo("check", "Sound", "--json").json["failures"] == {}
    assert zoo("check", "absent").refused("absent")


@pytest.mark.end_to_end
def test_a_check_that_does_not_suit_takes_those_that_rest_on_it():
    report = zoo_core.check("Excused", compiled=False)
    assert report.passed
    assert report.skipped == dict.fromkeys(("batch-size", "one-file", "explain", "folds"), "Its rows see each other.")


@pytest.mark.end_to_end
@pytest.mark.parametrize("recipe", ["line", "bag"])
def test_a_plugin_of_a_few_lines_gets_all_that_follows_a_run(recipe, planted):
    names = ["one-file", "explain", "search", "folds"]
    report = zoo_core.check(recipe, only=names, compiled=False)
    assert (report.checks, report.failures) == (names, {})


@pytest.mark.end_to_end
@pytest.mark.parametrize(("recipe", "check", "remedy"), FAULTS)
def test_each_fault_is_found_and_its_remedy_named(recipe, check, remedy):
    assert remedy in zoo_core.check(recipe, only=[check]).failures[check]


@pytest.mark.end_to_end
def test_stock_dropout_resumes_exactly_and_is_warned_of_when_it_is_not_converted(zoo):
    assert zoo_core.check("StockDropout", only=["resume"]).failures == {}
    said = zoo("train", "StockDropout", "--dry-run").err
    assert "Converted these cells" in said and "1 Dropout" in said and "replayed" not in said
    said = zoo("train", "StockDropout", "--dry-run", "--set", "train.convert=false").err
    assert "Converted" not in said and "(Dropout), so a resumed run will differ" in said


@pytest.mark.end_to_end
@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        ("Misfit", [".1 (Dense)", "faulty.py, line", "Make its sizes fit"]),
        ("Eager", ["Uncompilable", "train.mode=pynative"]),
    ],
)
def test_an_error_in_a_compiled_cell_names_the_cell_and_what_to_change(recipe, words, zoo):
    outcome = zoo("train", recipe, "--steps", 1)
    assert outcome.status == 1 and all(word in outcome.err for word in words), outcome.err


def test_a_failure_gives_a_status_and_valid_json(zoo, monkeypatch):
    from zoo_core.checks import suite

    monkeypatch.setattr(suite, "CHECKS", {"documented": suite.CHECKS["documented"]})
    outcome = zoo("check", "Undocumented", "--json")
    assert outcome.status == 2 and '"passed": false' in outcome.out
