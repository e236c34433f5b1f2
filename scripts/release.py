"""Installs the last commit as users will, each case into a fresh environment outside the checkout, and runs the demo.

A case is SOURCE or SOURCE@PYTHON. SOURCE is wheel, sdist, git or lowest. PYTHON is a version, such as 3.12 for
python3.12 on the PATH, or an interpreter's path; by default it is the oldest version that pyproject.toml claims. With
no case named, every source is tried on the oldest version, and the wheel on the later ones.

Each case is installed where no C compiler can be found, and then used without one and with one. `lowest` is the wheel
with its extras, and with every dependency at the lowest version that pyproject.toml allows. It also runs the tests that
need no download, since the demo reaches few of those libraries.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
SOURCES = ("wheel", "sdist", "git", "lowest")
EXTRAS = [name for name in PROJECT["optional-dependencies"] if name not in ("test", "lint", "docs")]
DEMO, DEMO_SECONDS = "bert-glue", 60
COMPILER = re.compile(r"(.*-)?(cc|c\+\+|c89|c99|gcc|g\+\+|clang|clang\+\+|tcc)(-[\d.]+)?")

Environment = Mapping[str, str]


class Failed(Exception):
    pass


def main() -> int:
    oldest, *later = claimed_pythons()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=[*SOURCES, *(f"wheel@{each}" for each in later)])
    parser.add_argument("--all-demos", action="store_true", help="run every recipe's demo, not only the README's")
    args = parser.parse_args()
    cases = [(source, python or oldest) for source, _, python in (case.partition("@") for case in args.cases)]
    if unknown := [source for source, _ in cases if source not in SOURCES]:
        parser.error(f"there is no source '{unknown[0]}'. Use {', '.join(SOURCES)}.")
    if run(["git", "status", "--porcelain"], ROOT):
        print("The checkout has changes that are not committed. They are not tested.")
    failures = 0
    with tempfile.TemporaryDirectory(prefix="zoo-release-") as scratch:
        targets = build(Path(scratch))
        for source, python in cases:
            print(f"{source} on Python {python}", flush=True)
            try:
                with tempfile.TemporaryDirectory(dir=scratch) as folder:
                    environment = try_case(targets[source], python, Path(folder), all_demos=args.all_demos)
                    if source == "lowest":
                        run_tests(Path(scratch, "clone"), environment)
            except Failed as failure:
                failures += 1
                print(f"  FAILED. {failure}", flush=True)
    print(f"{len(cases) - failures} of {len(cases)} cases passed.")
    return 1 if failures else 0


def claimed_pythons() -> list[str]:
    first, beyond = map(int, re.findall(r"3\.(\d+)", PROJECT["requires-python"]))
    return [f"3.{minor}" for minor in range(first, beyond)]


def build(scratch: Path) -> dict[str, list[str]]:
    """Returns pip's arguments for each source. All are built from a clone, so that no stray file gets in."""
    run(["git", "clone", "--quiet", ROOT, "clone"], scratch)
    run([sys.executable, "-m", "venv", "builder"], scratch)
    run([scratch / "builder/bin/pip", "install", "build"], scratch)
    run([scratch / "builder/bin/python", "-m", "build", "--outdir", "dist", "clone"], scratch)
    (wheel,), (sdist,) = scratch.glob("dist/*.whl"), scratch.glob("dist/*.tar.gz")
    return {
        "wheel": [str(wheel)],
        "sdist": [str(sdist)],
        "git": [f"git+{(scratch / 'clone').as_uri()}"],
        "lowest": [f"{wheel}[{','.join(EXTRAS)},test]", *lowest_versions()],
    }


def lowest_versions() -> list[str]:
    extras = (each for name in EXTRAS for each in PROJECT["optional-dependencies"][name])
    pinned = []
    for requirement in (*PROJECT["dependencies"], *extras):
        versions, semicolon, marker = requirement.partition(";")
        pinned.append(versions.replace(">=", "==") + semicolon + marker)
    return pinned


def try_case(target: Sequence[str], python: str, folder: Path, *, all_demos: bool) -> Environment:
    """Returns the variables that put the installation to use."""
    interpreter = shutil.which(python if os.sep in python else f"python{python}")
    if not interpreter:
        raise Failed(f"There is no Python {python} on the PATH. Name it as SOURCE@/path/to/python.")
    run([Path(interpreter).absolute(), "-m", "venv", "env"], folder)
    usual = clean_environment() | {"PATH": f"{folder / 'env/bin'}{os.pathsep}{os.environ['PATH']}"}
    bare = {name: value for name, value in usual.items() if name not in ("CC", "CXX")}
    bare["PATH"] = f"{folder / 'env/bin'}{os.pathsep}{programs_but_compilers(folder / 'programs')}"
    run(["pip", "install", *target], folder, bare)
    size = sum(file.lstat().st_size for file in (folder / "env").rglob("*"))
    print(f"  the environment takes {size / 1e9:.1f} GB", flush=True)
    for name, environment in (("without", bare), ("with", usual)):
        print(f"  {name} a C compiler", flush=True)
        (work := folder / name).mkdir()
        offline = {"ZOO_CACHE": str(work / "cache"), "HF_HUB_OFFLINE": "1"}
        use(work, environment | offline, all_demos=all_demos)
    return usual


def run_tests(clone: Path, environment: Environment) -> None:
    server = {name: value for name, value in os.environ.items() if name == "ZOO_TEST_S3"}
    print("  the tests" if server else "  the tests, less those that need the S3 server in ZOO_TEST_S3", flush=True)
    # Not `python -m pytest`, which would import the clone's packages in place of the installed ones.
    report = run(["pytest", "--quiet", "-m", "not real_data and not pretrained"], clone, {**environment, **server})
    print(f"    {report.splitlines()[-1]}", flush=True)


def use(work: Path, environment: Environment, *, all_demos: bool) -> None:
    def zoo(*arguments: str) -> str:
        return run(["zoo", *arguments], work, environment)

    version = zoo("--version").strip()
    expect(version.startswith(f"zoo {PROJECT['version']}, MindSpore 2."), f"`zoo --version` says: {version}")
    recipes = [each["name"] for each in json.loads(zoo("list", "recipes", "--json"))]
    expect(sorted(recipes) == sorted(PROJECT["entry-points"]["zoo_core.v1.recipes"]), f"The recipes are {recipes}.")
    for recipe in recipes if all_demos else [DEMO]:  # first, so that its time includes compiling the kernels
        began = time.monotonic()
        result = json.loads(zoo("train", recipe, "--out", recipe, "--json"))
        seconds = time.monotonic() - began
        print(f"    {recipe}: {seconds:.0f} s, {result['metrics']}", flush=True)
        expect(seconds < DEMO_SECONDS, f"The demo of {recipe} may take {DEMO_SECONDS} s.")
        expect(recipe != DEMO or result["metrics"]["accuracy"] > 0.9, "The demo did not learn.")
    answer = json.loads(zoo("predict", DEMO, "The acting was dreadful."))
    expect(answer["prediction"] == "negative", f"The README's review gets {answer}.")
    zoo("report", DEMO)  # this and the next read files that are package data
    zoo("new", "my-net")
    doctor = json.loads(zoo("doctor", "--json"))
    expect(not doctor["broken"], f"These entries are broken: {doctor['broken']}")
    expect(doctor["kernels"].startswith("fused"), f"The kernels should be fused, but are: {doctor['kernels']}")


def programs_but_compilers(folder: Path) -> Path:
    folder.mkdir()
    for place in filter(Path.is_dir, map(Path, os.environ["PATH"].split(os.pathsep))):
        for program in place.iterdir():
            if not (COMPILER.fullmatch(program.name) or os.path.lexists(folder / program.name)):
                (folder / program.name).symlink_to(program.absolute())
    return folder


def clean_environment() -> dict[str, str]:
    """The variables of this process, less those that would let the checkout or a developer's settings show."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "ZOO_", "MS_", "GLOG"))}


def run(command: Sequence[str | Path], folder: Path, environment: Environment | None = None) -> str:
    done = subprocess.run(command, cwd=folder, env=environment or clean_environment(), capture_output=True, text=True)
    last_lines = "\n".join((done.stdout + done.stderr).splitlines()[-20:])
    expect(done.returncode == 0, f"`{' '.join(map(str, command))}` ended with {done.returncode}:\n{last_lines}")
    return done.stdout


def expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)


if __name__ == "__main__":
    sys.exit(main())
