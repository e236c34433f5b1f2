"""A plugin that changes under a run is noticed, and one that is only edited is not."""

import sys
from pathlib import Path

import numpy as np
import pytest

import zoo_core
from helpers import code_blocks

QUICK = {"train.mode": "pynative"}
RINGS = code_blocks("README.md", "python")["rings.py"]
NAMES = code_blocks("docs/plugins.md", "python")["zoo_names.py"]
TOY = (Path(__file__).parents[2] / "toy_plugin.py").read_text()
OBJECTS = TOY.replace("yield numbers", "yield Line(numbers)") + "\n\nclass Line(list):\n    pass\n"
RANDOM = TOY.replace(
    "return self.forward(", "return np.random.default_rng().normal(size=len(batch.rows)) + self.forward("
)
TOY_PARTS = {"recipes": {"it": "Toy"}, "models": {"toy-net": "ToyNet"}, "datasets": {"numbers": "Numbers"}}
PARTS = {
    RINGS: {"recipes": {"it": "Rings"}},
    NAMES: {"recipes": {"it": "NameRecipe"}, "models": {"small-net": "SmallNet"}, "datasets": {"names": "Names"}},
}


@pytest.fixture
def trained(install, monkeypatch):
    """Trains a stopped run of a plugin's source, and gives a function that edits the installed plugin."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def train(source):
        parts = PARTS.get(source, TOY_PARTS)
        points = {group: {name: f"zoo_it:{kind}" for name, kind in kinds.items()} for group, kinds in parts.items()}
        install("zoo-it", points, {"zoo_it.py": source})
        zoo_core.train("it", preset="tiny", steps=30, stop_after=20, save_every=10, out="run", options=QUICK)

        def edit(old, new):
            assert old in source
            Path(sys.modules.pop("zoo_it").__file__).write_text(source.replace(old, new))

        return edit

    return train


@pytest.mark.end_to_end
@pytest.mark.parametrize(
    ("source", "old", "new"),
    [
        (RINGS, "nn.ReLU()", "nn.Tanh()"),
        (NAMES, "start + 2]", "start + 3]"),
        (NAMES, "log_softmax(output)", "log_softmax(output[::-1])"),
        (TOY, "table[:, :3]", "table[:, 2::-1]"),
        (OBJECTS, "zoo_core.Dropout(self.dropout)", "nn.Sigmoid()"),
    ],
    ids=["network", "encoding", "answer", "no parse_inputs", "examples of its own class"],
)
def test_every_command_refuses_a_run_whose_code_gives_other_answers(source, old, new, trained, zoo):
    edit = trained(source)
    assert zoo("eval", "run").status == 0
    edit(old, new)
    before = Path("run/run.json").read_bytes()
    for command in (
        ["eval", "run"],
        ["eval", "run", "--average", 2],
        ["predict", "run", "1 2", "--precision", "int8"],
        ["export", "run", "--format", "ckpt", "--out", "model.ckpt"],
        ["serve", "run", "--port", 0],
        ["train", "it", "--out", "run", "--resume"],
    ):
        assert zoo(*command).refused("no longer the model", "zoo-it 1.0", "train.check_code=false")
    assert Path("run/run.json").read_bytes() == before
    assert zoo("eval", "run", "--set", "train.check_code=false").status == 0
    assert zoo("train", "it", "--out", "run", "--resume", "--set", "train.check_code=false").status == 0


@pytest.mark.end_to_end
@pytest.mark.parametrize(
    ("source", "old", "new"),
    [
        (NAMES, "return self.labels.answer(", "return {'size': 1.5} | self.labels.answer("),
        (TOY, "float(output)", "float(output) * (1 + 1e-5)"),
        (RANDOM, "Fits a line", "Fits a noisy line"),
    ],
    ids=["a further key", "rounding", "random answers"],
)
def test_an_edit_that_changes_no_answer_is_accepted(source, old, new, trained, zoo):
    trained(source)(old, new)
    assert zoo("eval", "run").status == zoo("eval", "run", "--average", 2).status == 0
    assert zoo("train", "it", "--out", "run", "--resume").status == 0


def test_options_that_change_the_answers_are_not_taken_for_changed_code(tiny_run, zoo):
    assert zoo("predict", tiny_run("bert-glue").run, "a fine film", "--set", "data.max_length=5").status == 0


@pytest.mark.end_to_end
def test_the_probes_of_a_table_hold_none_of_its_rows():
    rng = np.random.default_rng(0)
    table = {"salary": rng.normal(5e4, 1e4, 120).round(2), "job": ["clerk", "cook"] * 58 + ["spy"] * 4}
    zoo_core.train("tabular", data=table | {"label": ["a", "b"] * 60}, steps=2, out="run", options=QUICK)
    probes = Path("run/checkpoints/step-2/probes.json").read_text()
    assert "clerk" in probes and "spy" not in probes and not any(str(value) in probes for value in table["salary"])
