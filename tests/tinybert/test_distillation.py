import shutil
from pathlib import Path

import numpy as np
import pytest
from mindspore import Tensor
from safetensors.numpy import load_file

import zoo_core
from bert_helpers import CLASSIFIER, PRETRAINER, encoded, opened, to_our_names, write_modelzoo_ckpt, write_texts
from helpers import assert_same_run, logged, write_tfrecord
from zoo_core import Compiled, Packer
from zoo_core.runtime.compiled import eager
from zoo_core.runtime.parameters import parameters_of, set_training
from zoo_text.batches import pack
from zoo_tinybert.teacher import Teacher

LABELS = ["bad", "good", "so-so"]


@pytest.mark.end_to_end
def test_the_losses_against_their_formulas():
    data = write_texts("a.json", LABELS)
    options = {"model.hidden": 6, "model.dropout": 0.0, "recipe.temperature": 2}
    setup, task = opened(
        zoo_core.train(
            "tinybert-task",
            data=data,
            teacher=CLASSIFIER,
            steps=2,
            lr=0.1,
            options=options,
            stop_after=1,
            evaluate=False,
        ).run
    )
    layers, outputs = (phase.loss for phase in setup.config.recipe.phases(setup, task))
    rows = encoded(task, list(setup.config.data.read([data], labels=True))[:5])
    (batch,) = task.batcher(rows, [np.arange(5)], training=True)(np.arange(5), 0)
    lift = {path: parameter.asnumpy() for path, parameter in parameters_of(layers.gap.lift).items()}
    hidden, attention, soft = [], [], []
    with eager():
        for row in range(5):  # each example alone, with no padding
            (alone,) = pack(Packer(1, (rows["length"][row], 1)), [rows["ids"][row]], [rows["segments"][row]])
            with zoo_core.stock_operators():
                tokens = {name: Tensor(values) for name, values in alone.arrays.items()}
                traces = (t.network.encoder.trace(tokens) for t in (task, task.teacher))
                (states, scores), (wanted, their_scores) = ([[x.asnumpy() for x in part] for part in t] for t in traces)
            hidden.append(
                sum((states[m] @ lift["weight"].T + lift["bias"] - wanted[2 * m]) ** 2 for m in (0, 1)).ravel()
            )
            attention.append(((scores[0] - their_scores[1]) ** 2).ravel())
            ours, theirs = (zoo_core.metrics.log_softmax(t.forward(alone.arrays) / 2) for t in (task, task.teacher))
            soft.append(-np.exp(theirs) * ours)
        found = {}
        for loss in (layers, outputs):
            set_training(loss, True)
            found |= {
                name: total / loss.term_weights(batch.arrays)[name]
                for name, total in Compiled(loss)(batch.arrays | loss.complete(batch)).items()
            }
    expected = {
        "hidden": np.concatenate(hidden).mean(),
        "attention": np.concatenate(attention).mean(),
        "outputs": np.mean(soft),
    }
    assert found == pytest.approx(expected, rel=1e-4)


@pytest.mark.end_to_end
@pytest.mark.parametrize("recipe", ["tinybert-task", "ternarybert"])
def test_the_teacher_reads_each_example_once_and_nothing_changes(recipe, monkeypatch, capsys):
    data, read = write_texts("a.json", LABELS, 24), []
    original = Teacher._computed
    monkeypatch.setattr(
        Teacher, "_computed", lambda self, packed: read.append(len(packed.slots)) or original(self, packed)
    )
    phases, options = 2 if recipe == "tinybert-task" else 1, {"train.mode": "pynative", "train.batch_size": 8}
    arguments = {"data": data, "teacher": CLASSIFIER, "epochs": 3, "evaluate": False, "options": options}
    zoo_core.train(recipe, out="kept", **arguments)
    assert 0 < sum(read) <= 24 * phases
    read.clear()
    monkeypatch.setattr("zoo_tinybert.teacher._SHARE_OF_DISK", 0)
    zoo_core.train(recipe, out="repeated", **arguments)
    assert sum(read) == 3 * 24 * phases and "The teacher runs in each epoch" in capsys.readouterr().err
    assert_same_run("kept", "repeated")


@pytest.mark.end_to_end
def test_it_resumes_exactly_at_the_change_of_phase_and_ends_with_a_table(tiny_run, zoo):
    command = ["train", "tinybert-task", "--preset", "tiny", "--out", "run", "--resume"]
    command += ["--set", "train.mode=pynative"]  # as the unbroken run has it
    zoo(*command, "--stop-after", 20)
    assert zoo(*command, "--steps", 30).refused("change of phase")
    done = zoo(*command, "--json")
    assert_same_run("run", tiny_run("tinybert-task").run)
    lines = [line for line in logged("run") if "lr" in line]
    assert [line["phase"] for line in lines] == ["layers"] * 20 + ["outputs"] * 20
    assert [line["lr"] for line in lines[:20]] == [line["lr"] for line in lines[20:]]
    comparison = done.json["comparison"]
    assert comparison["student"]["metrics"] == done.json["metrics"]
    assert comparison["student"]["bytes"] < comparison["teacher"]["bytes"]
    assert all(word in done.err for word in ("teacher", "student", "size on disk", "examples a second"))


@pytest.fixture
def job_of(monkeypatch):
    def job_of(recipe, **arguments):
        jobs = []
        monkeypatch.setattr("zoo_core.training.setup.announce", jobs.append)
        zoo_core.train(recipe, dry_run=True, **arguments)
        return jobs[0]

    return job_of


def test_by_default_the_student_is_the_start_of_its_teacher(job_of):
    job = job_of("tinybert-task", data=write_texts("a.json", LABELS, 320), teacher=CLASSIFIER, evaluate=False)
    assert job.config.model.layers == 1
    assert [(planned.updates.stop, planned.lr) for planned in job.plan] == [(100, 5e-5), (130, 2e-5)]
    teacher = to_our_names(load_file(CLASSIFIER / "model.safetensors"))
    for path, parameter in parameters_of(job.task.network).items():
        np.testing.assert_array_equal(parameter.asnumpy(), teacher[path])


@pytest.mark.end_to_end
def test_a_general_student_starts_a_task_student(job_of):
    Path("a.txt").write_text("the film was wonderful .\nbad , bad play .\n\n" * 30)
    general = zoo_core.train(
        "tinybert-general",
        data="a.txt",
        teacher=PRETRAINER,
        steps=10,
        lr=0.01,
        eval_every=5,
        options={"model.hidden": 6},
    )
    first, last = (line["metrics"]["loss"] for line in logged(general.run) if "metrics" in line)
    assert last < first
    assert general.comparison["student"]["examples_per_second"] is None  # its scoring runs the teacher too
    assert general.comparison["teacher"]["examples_per_second"] > 0
    job = job_of("tinybert-task", data=write_texts("a.json", LABELS), teacher=CLASSIFIER, init_from=general.run)
    assert (job.config.model.hidden, job.config.model.layers) == (6, 1)


@pytest.mark.parametrize("recipe", ["tinybert-task", "ternarybert"])
def test_a_modelzoo_teacher_and_records(job_of, zoo, recipe):
    teacher = write_modelzoo_ckpt("teacher")
    records = write_tfrecord(
        Path("train.tf_record"), [{"input_ids": [2, 9 + n, 3], "label_ids": n % 3} for n in range(20)]
    )
    assert zoo("train", recipe, "--data", records, "--teacher", teacher).refused("recipe.teacher_heads")
    job = job_of(
        recipe, data=records, teacher=teacher, options={"recipe.teacher_heads": 3, "recipe.vocab": "words.txt"}
    )
    assert (len(job.rows), job.task.labels.values, job.task.teacher.model.activation) == (18, [0, 1, 2], "gelu-tanh")


@pytest.mark.parametrize("recipe", ["tinybert-task", "ternarybert"])
def test_a_teacher_that_does_not_fit_is_refused_before_the_first_step(zoo, recipe, monkeypatch):
    monkeypatch.setattr(zoo_core.Compiled, "tensors", lambda *_: pytest.fail("a cell was run"))
    command = ["train", recipe, "--out", "run", "--data"]
    fitting = [*command, write_texts("a.json", LABELS)]
    assert zoo(*fitting).refused("--teacher")
    assert zoo(*fitting, "--teacher", PRETRAINER).refused("no trained head", "Fine-tune the teacher")
    assert zoo(*command, write_texts("b.json", "xyz"), "--teacher", CLASSIFIER).refused(
        "so-so", "x, y, z", "Fine-tune the teacher"
    )
    assert zoo(*command, write_texts("c.json", [0.5, 1.5]), "--teacher", CLASSIFIER).refused(
        "classification", "regression"
    )
    assert zoo(*fitting, "--teacher", CLASSIFIER, "--set", "model.heads=2").refused(
        "2 attention heads", "model.heads=3"
    )
    assert zoo(*fitting, "--teacher", CLASSIFIER, "--set", "model.layers=3").refused("3 layers")
    vocab = Path(shutil.copytree(PRETRAINER, "student"), "vocab.txt")
    vocab.write_text(vocab.read_text(encoding="utf-8").replace("film", "movie"), encoding="utf-8")
    assert zoo(*fitting, "--teacher", CLASSIFIER, "--init-from", "student").refused("another vocabulary")
    assert not Path("run").exists()
