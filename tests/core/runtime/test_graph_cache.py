"""MindSpore's own compile cache serves a stale graph when a constant changes. Ours must not."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from mindspore import Tensor, nn

from zoo_core import Dropout
from zoo_core.runtime.graph_keys import graph_key

PROGRAM = """
import sys
import numpy as np
import zoo_core
from zoo_core import Compiled
from zoo_core.runtime.graph_cache import caching_graphs
from mindspore import Parameter, nn, ops

traced = []

@ops.constexpr(reuse_result=False)
def trace():
    traced.append(1)
    return 0

class Scale(nn.Cell):
    def __init__(self, factor):
        super().__init__()
        self.factor, self.weight = factor, Parameter(np.float32([sys.argv[1]]))

    def construct(self, x):
        return x * self.factor + self.weight + trace()

with caching_graphs(list):
    for factor in sys.argv[2:]:
        traced.clear()
        print(int(Compiled(Scale(int(factor)))(np.ones(1, np.float32))[0]), "compiled" if traced else "cached")
"""


@pytest.mark.end_to_end
def test_a_graph_comes_back_in_any_order_with_new_weights_and_never_stale_or_damaged(tmp_path):
    Path("program.py").write_text(PROGRAM)

    def run(*arguments):
        command, env = [sys.executable, "program.py", *map(str, arguments)], os.environ | {"ZOO_CACHE": str(tmp_path)}
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout.splitlines()

    assert run(0, 1, 2, 3) == ["1 compiled", "2 compiled", "3 compiled"]
    oldest = min(tmp_path.glob("graphs/*/*.mindir"), key=lambda file: file.stat().st_mtime_ns)
    oldest.write_bytes(oldest.read_bytes()[:-9])
    assert run(10, 3, 2, 5, 1) == ["13 cached", "12 cached", "15 compiled", "11 compiled"]


NESTED = """
import numpy as np
from zoo_core import Compiled
from zoo_core.runtime.parameters import assign
from zoo_core.runtime.graph_cache import caching_graphs
from zoo_models import Dense
from mindspore import nn

class Nested(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense = Dense(1, 1)
        assign(self.dense.weight, [[3]])

    def construct(self, batch):
        outputs = {"once": self.dense(batch["x"])}
        outputs["more"] = (None, [{"twice": self.dense(outputs["once"])}])
        return outputs

with caching_graphs(list):
    found = Compiled(Nested())({"x": np.float32([[2]])})
print(list(found), found["once"].item(), found["more"][0], found["more"][1][0]["twice"].item())
"""


@pytest.mark.end_to_end
def test_a_graph_with_kernels_returns_dicts_and_none_when_new_and_when_cached(tmp_path):
    Path("program.py").write_text(NESTED)
    for _ in range(2):
        command, env = [sys.executable, "program.py"], os.environ | {"ZOO_CACHE": str(tmp_path)}
        said = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
        assert said == "['once', 'more'] 6.0 None 18.0\n"
        assert len(list(tmp_path.glob("graphs/*/*.mindir"))) == 1


class Shifted(nn.Cell):
    def __init__(self, shift=1.0, p=0.1, width=3):
        super().__init__()
        self.shift, self.inner = Tensor(shift), nn.SequentialCell(Dropout(p), nn.Dense(3, width))


def times(factor):
    return lambda cell, inputs, output: output * factor


def test_all_that_shapes_a_graph_changes_its_key(monkeypatch):
    inputs = [Tensor(np.ones((2, 3), np.float32))]
    key = graph_key(Shifted(), inputs)
    assert graph_key(Shifted(), inputs) == key
    keys = [graph_key(cell, inputs) for cell in (Shifted(2.0), Shifted(p=0.2), Shifted(width=4), Shifted().set_train())]
    keys += [graph_key(Shifted(), other) for other in ([inputs[0][:1]], [inputs[0].half()], [{"x": inputs[0]}])]
    keys.append(graph_key(Shifted(), inputs, "an option"))
    for factor in (2, 3):
        hooked = Shifted()
        hooked.inner.register_forward_hook(times(factor))
        keys.append(graph_key(hooked, inputs))
    monkeypatch.setattr("zoo_core.ops.layers.dropout._PIECE", 32)
    keys.append(graph_key(Shifted(), inputs))
    assert len({key, *keys}) == len(keys) + 1


FAILING = """
import numpy as np
from zoo_core import Compiled
from zoo_core.runtime.graph_cache import caching_graphs
from mindspore import nn

class Guarded(nn.Cell):
    def construct(self, x):
        try:
            return x
        finally:
            pass

class Outer(nn.Cell):
    def __init__(self):
        super().__init__()
        self.inner = Guarded()

    def construct(self, x):
        return self.inner(x)

    def compile(self, *inputs):
        print("compiling")
        return super().compile(*inputs)

with caching_graphs(list):
    try:
        Compiled(Outer()).tensors(np.ones(1, np.float32))
    except RuntimeError:
        print("refused")
"""


@pytest.mark.end_to_end
def test_a_cell_with_a_fault_of_its_own_is_not_compiled_again_without_the_cache(tmp_path):
    Path("program.py").write_text(FAILING)
    command, env = [sys.executable, "program.py"], os.environ | {"ZOO_CACHE": str(tmp_path)}
    assert subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout == "compiling\nrefused\n"
