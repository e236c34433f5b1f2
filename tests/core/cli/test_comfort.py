"""The cache, completion, threads, suggestions and the width of a terminal."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

import zoo_core
from helpers import zoo_process
from planted import write_points
from zoo_core.base.cache import cache_folder
from zoo_core.base.wrapping import fitted, wrapped, wrapped_message

WORDS = st.lists(
    st.sampled_from(["a", "1,234.5678", "--batch-size", "train.eval_batch_size=32", "the", "x" * 45]), min_size=1
)


def test_the_cache_is_cleared_of_what_zoo_makes_again_and_never_under_another_command(zoo, private_cache):
    for name in ("encoded", "runs", "memory", "huggingface", "mine"):
        (cache_folder(name) / "file").write_bytes(bytes(1000))
    sizes = {part["name"]: (part["bytes"], part["clearable"]) for part in zoo("cache", "--json").json["parts"]}
    assert (sizes["encoded"], sizes["runs"], sizes["kernels"]) == ((1000, True), (1000, False), (0, False))
    program = "from zoo_core.base.cache import cache_folder; cache_folder('scratch'); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        assert zoo("cache", "--clear").refused("Another zoo command")
        other.kill()
    assert zoo("cache", "--clear", "--json").json["cleared"] == 1000
    assert {file.parent.name for file in private_cache.glob("*/file")} == {"runs", "memory", "huggingface", "mine"}
    assert (private_cache / "kernels").exists()


@pytest.mark.parametrize(
    ("words", "expected"),
    [("tu", "tune"), ("train bert-g", "bert-glue"), ("predict --ex", "--explain"), ("eval my-", "my-run")],
)
def test_bash_completes_commands_recipes_flags_and_paths(words, expected, zoo):
    Path("my-run").mkdir()
    Path("zoo.bash").write_text(zoo("completion", "bash").out)
    typed = f"COMP_WORDS=(zoo {words}); COMP_CWORD={len(words.split())}"
    ask = f"source zoo.bash; {typed}; _shtab_zoo; echo ${{COMPREPLY[*]}}"
    assert subprocess.run(["bash", "-c", ask], capture_output=True, text=True, check=True).stdout.split() == [expected]


@pytest.mark.end_to_end
def test_threads_reach_the_kernels_and_the_libraries(install):
    source = """
import os, polars, threadpoolctl
from zoo_core.base import machine
from toy_plugin import Toy
class Counting(Toy):
    def task(self, setup):
        pools = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        print("threads", machine.core_quota(), polars.thread_pool_size(), *pools)
        return super().task(setup)
"""
    from toy_plugin import ENTRY_POINTS

    install("zoo-counting", ENTRY_POINTS | {"recipes": {"counting": "counting:Counting"}}, {"counting.py": source})
    every_core = lambda: os.sched_setaffinity(0, range(os.cpu_count()))  # noqa: E731
    assert "threads 1 1 1\n" in zoo_process("train", "counting", "--dry-run", "--threads", 1, preexec_fn=every_core).err


@pytest.mark.parametrize(
    ("command", "meant"),
    [
        ("trian", "train"),
        ("list modles", "models"),
        ("train line --epoch 3", "--epochs"),
        ("tune line --tme=3", "--time"),
        ("predict run --top 3 text", "--top-k"),
        ("train line --data points.csv --set data.label=lable", "label"),
        ("train line --data points.csv --set data.split=group --set data.split_by=Hnit", "Hint"),
    ],
)
def test_a_mistyped_word_gets_a_suggestion(command, meant, zoo, planted):
    write_points()
    assert zoo(*command.split()).refused(f"Did you mean '{meant}'?")


def test_the_list_fits_a_screen_and_a_pipe_gets_all_of_it(zoo, terminal, monkeypatch):
    built_in = [each for each in zoo_core.config.registry._distributions() if each[0] == "mindzoo"]
    monkeypatch.setattr("zoo_core.config.registry._distributions", lambda: built_in)
    assert "clip-global-norm" in zoo("list").out
    terminal(80)
    lines = zoo("list").out.splitlines()
    assert len(lines) < 24 and max(map(len, lines)) <= 80
    assert {each["name"] for each in zoo("list", "recipes", "--json").json} <= {
        line.split()[0] for line in lines if line
    }


@given(WORDS, st.integers(1, 60))
def test_no_line_breaks_inside_a_word_or_a_number(words, width):
    lines = wrapped(" ".join(words), width)
    assert " ".join(lines).split(" ") == words
    assert all(len(line) <= width or " " not in line for line in lines)


@given(st.lists(st.tuples(WORDS, WORDS, WORDS), min_size=1, max_size=3), st.integers(20, 150))
def test_nor_does_a_line_of_a_table(rows, width):
    lines = [" " + "".join(cells).rstrip() for cells in fitted([list(map(" ".join, row)) for row in rows], width)]
    assert sorted(" ".join(lines).split()) == sorted(word for row in rows for cell in row for word in cell)
    assert all(len(line) <= width or len(line.split()) == 1 for line in lines)


def test_chinese_breaks_anywhere_and_a_broken_command_can_be_pasted():
    assert [cell_len(line) for line in wrapped("今天北京的天气很好3.1415", 8)] == [8, 8, 8]
    command = "zoo train bert-glue --out runs/bert-glue-20270101 --resume --set train.keep=3"
    shown = wrapped_message(f"Interrupted. Continue with: {command}", 40)
    assert max(map(len, shown.splitlines())) <= 40
    assert shlex.split(shown.partition("\n")[2].replace("\\\n", "")) == command.split()


def test_a_narrow_terminal_gets_the_same_words_as_a_file(zoo, terminal):
    commands = [("show", "tabular"), ("train", "tabular", "--set", "train.evl_every=1")]
    words = [sorted((done.out + done.err).split()) for done in (zoo(*command) for command in commands)]
    terminal(50)
    for command, expected in zip(commands, words, strict=True):
        done = zoo(*command)
        assert (
            sorted((done.out + done.err).split()) == expected
            and max(map(len, (done.out + done.err).splitlines())) <= 50
        )
