"""Only rank 0 touches the run. The others get from it what they need, so no file system has to be shared."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from zoo_core.cluster.group import Group
from zoo_core.data.splits import own_files, training_splits
from zoo_core.errors import UserError
from zoo_core.layers import flatten
from zoo_core.recipe import Setup
from zoo_core.resolve import resolve_stored
from zoo_core.training.job import Job, build_job


@dataclass(frozen=True)
class _Briefing:
    options: str
    packages: dict[str, str]
    assets: dict[str, bytes]
    fingerprints: dict[str, str]


def brief(group: Group, job: Job) -> None:
    if group.size > 1:
        files = {
            str(path.relative_to(job.assets)): path.read_bytes() for path in job.assets.rglob("*") if path.is_file()
        }
        group.from_first(_Briefing(job.config.to_toml(), job.config.packages, files, job.fingerprints))


def briefed_job(group: Group, scratch: Path) -> Job:
    """Each worker reads the data, and any teacher, at the place where rank 0 found them."""
    briefing: _Briefing = group.from_first()
    config, assets = resolve_stored(flatten(tomllib.loads(briefing.options)), briefing.packages), scratch / "assets"
    assets.mkdir()
    for name, content in briefing.assets.items():
        (assets / name).parent.mkdir(parents=True, exist_ok=True)
        (assets / name).write_bytes(content)
    splits = training_splits(config.data, own_files(config, scratch), evaluate=config.train.evaluate)
    job = build_job(Setup(config, assets), splits, from_start=False, rank=group.rank)
    if other := [name for name, own in job.fingerprints.items() if briefing.fingerprints.get(name) != own]:
        raise UserError(f"This machine's {' and '.join(other)} files differ from those of rank 0. Copy them again.")
    return job
