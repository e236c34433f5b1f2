"""The names that plugins may use. A released name stays, so a change here must be deliberate."""

import ast
import importlib
import inspect
from pathlib import Path

import pytest

from helpers import EXTERNAL, ROOT

PUBLIC = {
    "zoo_core": """Batch Callback CheckReport Compiled Dataset Dropout Frozen Graph Labels MissingLabels Model Optimizer
        Packer Phase Recipe Result Rows Setup Splits StepHooks Task TrainState TrainedModel UserError WeightFormat
        Weights WrapCell check generator import_model load load_weights metrics say stock_operators text_files train""",
    "zoo_models": """Decoding Dense Embedding Generated ImageClassifier LayerNorm LayerSizes Markers PreNormStack
        WordHead attention_cost causal_mask cross_entropies packed_mask word_losses""",
    "zoo_datasets": "ImageExample Images LabelledText Pair ParallelText Pieces Row TableData TextExample",
    "zoo_arrays": "ArrayRecipe",
    "zoo_elmo": "ElmoEmbedder",
}


@pytest.mark.parametrize("package", PUBLIC)
def test_the_public_names_are_these_and_each_is_typed_and_documented(package):
    module, manual = importlib.import_module(package), (ROOT / "docs/api.md").read_text("utf-8")
    assert sorted(module.__all__) == PUBLIC[package].split()
    assert Path(module.__file__).with_name("py.typed").exists()
    assert [name for name in module.__all__ if f"`{name}" not in manual] == []
    sources = {name: ast.parse(inspect.getsource(getattr(module, name))) for name in module.__all__}
    own = {name: tree if inspect.ismodule(getattr(module, name)) else tree.body[0] for name, tree in sources.items()}
    assert [name for name, node in own.items() if not ast.get_docstring(node)] == []


@pytest.mark.parametrize("folder", EXTERNAL, ids=lambda folder: folder.name)
def test_the_outside_packages_import_only_public_names(folder):
    own = folder.name.replace("-", "_")
    used = {
        (node.module, alias.name) if isinstance(node, ast.ImportFrom) else (alias.name, "")
        for file in (folder / own).glob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom | ast.Import)
        for alias in node.names
    }
    ours = {(module, name) for module, name in used if module.startswith("zoo_") and not module.startswith(own)}
    assert ours and ours <= {(package, name) for package, names in PUBLIC.items() for name in names.split()}
