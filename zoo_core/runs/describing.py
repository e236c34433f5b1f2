"""What a run's own files say of it, for `zoo runs`, `zoo show` and its model card. No plugin is needed."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from zoo_core.base.files import digest
from zoo_core.config.settings import SCRATCH
from zoo_core.data.dataset import column_name
from zoo_core.runs import given_data
from zoo_core.runs.stored import StoredModel

_OF_LABELS = ("data.label", "data.target", "data.label_columns", "data.rename_labels")
_OF_HOLD_OUT = ("data.split", "data.split_by", "data.group_repeats")


def scored_on(run: StoredModel) -> dict[str, str] | None:
    """Names the data behind a run's scores. Runs whose `key` is equal were scored on the same rows and labels."""
    record, options = run.record, run.options
    if not (result := record["result"]) or not result["metrics"]:
        return None
    if not (about := record.get("scored_on")):  # some stored runs have only the files' fingerprints
        files = [fingerprint for name, fingerprint in record["data"].items() if name.startswith(("dev", "test"))]
        about = {"origin": _name_of_data(options), "rows": [files[:1], *map(options.get, _OF_HOLD_OUT)]}
    labels = labels_of(run)
    origin = "its demo's sample" if record["demo"] else about["origin"]
    column = f" (the label is {labels[0]})" if labels[0] not in ("", "label") else ""
    return {"about": f"{result['n']:,} rows of {origin}{column}", "key": digest(about["rows"], result["n"], labels)}


def labels_of(run: StoredModel) -> list[str]:
    """The options that say what the truth of a row is. The first names its column."""
    return [column_name(run.options.get(key) or "") for key in _OF_LABELS]


def described(run: StoredModel) -> dict[str, Any]:
    record, options, result = run.record, run.options, run.result
    used = {package for part, package in record["packages"].items() if not part.startswith(("callbacks.", "adapter"))}
    versions, start = record.get("versions", {}), options.get("train.init_from", SCRATCH)
    is_imported = record["status"] == "imported"
    return {
        "run": run.source,
        "recipe": record["recipe"],
        "model": options["model.name"],
        "status": record["status"],
        "demo": record["demo"],
        "step": run.step,
        "start": PurePath(start).name if PurePath(start).is_absolute() else start,
        "revision": record.get("revisions", {}).get(start),
        "data": None if record["demo"] or is_imported else _name_of_data(options),
        "trained_on": record.get("trained_on"),
        "scored_on": (scored_on(run) or {}).get("about") if result else None,
        "packages": {package: versions.get(package) for package in [*sorted(used), "mindspore"]},
    }


def facts(about: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The rows of a table, from what `described` gives."""
    trained = about["trained_on"]
    data = "a generated sample, so its scores mean nothing" if about["demo"] else about["data"]
    if trained and not about["demo"]:
        data = f"{trained['n']:,} rows of {trained['origin']}" + (f", in {data}" if data != trained["origin"] else "")
    start = "random weights" if about["start"] == SCRATCH else about["start"]
    return [
        ("Recipe", f"{about['recipe']}, with the model {about['model']}"),
        ("Started from", start + (f" at {about['revision']}" if about["revision"] else "")),
        ("Trained on", f"{data}, for {about['step']:,} steps" if data else "nothing further: it was imported"),
        ("Scored on", about["scored_on"] or "no rows, with these weights"),
        ("Needs", ", ".join(f"{name} {version or ''}".strip() for name, version in about["packages"].items())),
    ]


def _name_of_data(options: Mapping[str, Any]) -> str:
    """Without its folder, or what a URL has after its path, which may be a key."""
    place = str(options.get("data.path") or options.get("data.train") or options["data.name"])
    return "data that was given in memory" if given_data.name_in_run(place) else PurePath(place.partition("?")[0]).name
