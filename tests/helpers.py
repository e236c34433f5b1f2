"""What tests share besides fixtures."""

import csv
import json
import re
import shlex
import subprocess
import sys
import tomllib
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

FIXTURES = Path(__file__).parent / "fixtures"
ROOT = Path(__file__).parents[1]
EXTERNAL = sorted((ROOT / "plugins" / "external").iterdir())
ZOO = [sys.executable, "-m", "zoo_core"]


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def refused(self, *words):
        """True if the command ended as a mendable error should, with all these words in its message."""
        message = ("\n" + self.err).partition("\nError: ")[2]
        assert self.status == 2, self.err
        assert "Traceback" not in self.err
        assert all(str(word) in message for word in words), message
        return True


def slow_but_for(cases, *sample):
    """The cases of a test. Those outside the sample are left to the slow tier."""
    assert set(sample) <= set(cases)
    return [pytest.param(case, marks=() if case in sample else pytest.mark.slow) for case in cases]


def zoo_process(*arguments, **options):
    done = subprocess.run([*ZOO, *map(str, arguments)], capture_output=True, encoding="utf-8", timeout=600, **options)
    return Outcome(done.returncode, done.stdout, done.stderr)


def write_distribution(site, name, entry_points, modules=None):
    """Lay a package out in `site` as pip would."""
    info = site / f"{name.replace('-', '_')}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    sections = (
        f"[zoo_core.v1.{group}]\n" + "".join(f"{entry} = {target}\n" for entry, target in entries.items())
        for group, entries in entry_points.items()
    )
    (info / "entry_points.txt").write_text("\n".join(sections))
    for module, source in (modules or {}).items():
        (site / module).parent.mkdir(exist_ok=True)
        (site / module).write_text(source)


def write_project(site, folder):
    """Register the entry points of the project in `folder`."""
    groups = tomllib.loads((folder / "pyproject.toml").read_text())["project"]["entry-points"]
    write_distribution(site, folder.name, {group.rpartition(".")[2]: points for group, points in groups.items()})


def write_json_lines(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return path


def code_blocks(document, language):
    """A page's blocks of code, by the file that the line before names in backticks, or else by number."""
    found = re.findall(
        rf"(?:`([^`\n]+)`:\n\n)?```{language}\n(.*?)```", (ROOT / document).read_text("utf-8"), re.DOTALL
    )
    return {name or number: code for number, (name, code) in enumerate(found)}


def commands_in(document):
    """The arguments of each `zoo` command in a page's shell blocks, and in a README's tables."""
    lines = "\n".join(code_blocks(document, "sh").values()).replace("\\\n", " ").splitlines()
    if Path(document).name.startswith("README"):
        lines += re.findall(r"\| `(zoo train [^`]+)` \|", (ROOT / document).read_text("utf-8"))
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("zoo ")]


def write_reviews_table():
    """Write the files that the manual's examples name: two with labels, and new.csv without."""
    rows = [(f"A {word} film, part {n}.", word) for n in range(20) for word in ("fine", "dull")]
    for name, width in (("reviews.csv", 2), ("other.csv", 2), ("new.csv", 1)):
        with Path(name).open("w", newline="") as file:
            csv.writer(file).writerows(row[:width] for row in [("Review", "Verdict"), *rows])


def comparable(examples):
    """The examples as dicts, without the places that they come from."""
    return [
        {f.name: getattr(each, f.name) for f in fields(each) if f.compare and f.name != "where"} for each in examples
    ]


def criteo_line(label, number, category="0000abcd"):
    labels = [] if label is None else [str(label)]
    return "\t".join(labels + [number] * 13 + [category] * 26)


def parameter_count(network):
    return sum(weight.size for weight in network.trainable_params())


def shapes_only(monkeypatch):
    """Lets a network of the published size be built quickly, for its parameters to be counted."""
    monkeypatch.setattr("zoo_core.kernels.weights_are_blank", lambda: True)


def job_of(recipe, options, scratch):
    """All that a new run builds before its first step."""
    from zoo_core.runs.folder import RunFolder
    from zoo_core.training.train import set_up_new

    scratch.mkdir()
    return set_up_new(RunFolder(scratch / "run"), recipe, [options], scratch)


def gradients_of(job, *batch_lists):
    """For each list of micro-batches, the loss and the gradients of one update, as arrays."""
    from zoo_core.runtime.compiled import eager
    from zoo_core.training.step.step import TrainStep

    step = TrainStep(job.task.network, job.plan[0].phase.loss, job.config.optimizer, {})
    with eager():
        results = [step.gradients(batches, 0) for batches in batch_lists]
    return [[sum(terms.values()), *(each.asnumpy() for each in gradients)] for terms, gradients in results]


def steps_saved(run):
    return sorted(int(path.name[5:]) for path in Path(run, "checkpoints").glob("step-*"))


def last_tensors(run):
    folder = Path(run, "checkpoints", f"step-{steps_saved(run)[-1]}")
    return {name: tensor for file in sorted(folder.glob("*.safetensors")) for name, tensor in load_file(file).items()}


def logged(run):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def losses(run):
    return [line["loss"] for line in logged(run) if "loss" in line]


def assert_same_run(one, other):
    """The weights, the optimizer's state and every logged line must be equal bit for bit."""
    ours, theirs = last_tensors(one), last_tensors(other)
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if ours[name].tobytes() != theirs[name].tobytes()] == []
    assert logged(one) == logged(other)


def assert_close(actual, expected, tolerance):
    """Two JSON values that may differ only in their floats."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected:
            assert_close(actual[key], expected[key], tolerance)
    elif isinstance(expected, list):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_close(ours, theirs, tolerance)
    elif isinstance(expected, float):
        np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=tolerance)
    else:
        assert actual == expected


def write_tfrecord(path, records):
    """Write protobuf's wire format by hand, so that the reader is not tested against its own declarations."""
    import google_crc32c

    def varint(number):
        number &= 2**64 - 1
        return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)

    def field(number, payload):
        return varint(number << 3 | 2) + varint(len(payload)) + payload

    def feature(values):
        values = np.ravel(values)
        if values.dtype.kind == "f":
            return field(2, field(1, values.astype("<f4").tobytes()))
        return field(3, field(1, b"".join(varint(int(value)) for value in values)))

    def with_checksum(raw):
        crc = google_crc32c.value(raw)
        return raw + (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")

    with path.open("wb") as file:
        for record in records:
            body = field(1, b"".join(field(1, field(1, k.encode()) + field(2, feature(v))) for k, v in record.items()))
            file.write(with_checksum(len(body).to_bytes(8, "little")) + with_checksum(body))
    return path


def write_mindrecord(path, records, shards=1):
    from mindspore.mindrecord import FileWriter

    def described(value):
        return {"type": "string"} if isinstance(value, str) else {"type": value.dtype.name, "shape": [-1]}

    records = [{k: v if isinstance(v, str) else np.ravel(v) for k, v in record.items()} for record in records]
    writer = FileWriter(str(path), shards)
    writer.add_schema({name: described(value) for name, value in records[0].items()})
    writer.write_raw_data(records)
    writer.commit()
    return path
