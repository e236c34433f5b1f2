"""`plato-dialog` and `plato-nsp`, and their train-step cell."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Ge, Gt, Lt

from zoo_core import Dataset, Model, Phase, Recipe, Setup, Splits, UserError, Weights, WrapCell, load_weights, say
from zoo_datasets import Pieces
from zoo_models import Decoding
from zoo_plato.data import Dialogues
from zoo_plato.dialog import Dialog, DialogLoss
from zoo_plato.network import Plato
from zoo_plato.nsp import Nsp, NspLoss
from zoo_plato.samples import write_dialogues

_SIZES = ("model.layers", "model.hidden", "model.heads", "model.max_positions", "model.roles")
_HEADS = ("pooler.", "latent.", "bag.", "classifier.")
# These are Knover's.
_PUBLISHED = {
    "model.name": "plato",
    "data.name": "dialogues",
    "optimizer.name": "adamw",
    "schedule.name": "inverse-sqrt",
    "schedule.warmup_steps": 4000,
    "wrap_cells.plato-step": True,
    "train.epochs": 20,
    "train.eval_every": 1000,
    "train.save_every": 10_000,
}
_FINE_TUNE = {"train.lr": 1e-5, "schedule.warmup_steps": 500, "train.batch_tokens": 4096}
_LARGE = {"model.layers": 32, "model.hidden": 2048, "model.heads": 32}


def _small(layers: int, hidden: int, heads: int, vocabulary: int, context: int, response: int) -> dict[str, Any]:
    return {
        "model.layers": layers,
        "model.hidden": hidden,
        "model.heads": heads,
        "model.vocab_size": vocabulary,
        "data.max_context": context,
        "data.max_response": response,
        "schedule.name": "polynomial",
        "schedule.warmup": 0.05,
        "wrap_cells.clip-global-norm.limit": 1.0,
        "train.batch_size": 32,
        "train.eval_every": 0,
        "train.save_every": 500,
    }


class PlatoStep(WrapCell):
    """Knover's step: gradients clipped to a global norm of 0.1."""

    includes: ClassVar[Mapping[str, Mapping[str, Any]]] = {"clip-global-norm": {"limit": 0.1}}


class _DialogueRecipe(Recipe):
    model_kind: ClassVar[type[Model]] = Plato
    data_kind: ClassVar[type[Dataset]] = Dialogues
    real_data: ClassVar[str] = "dailydialog --preset cpu"

    vocab: str = ""
    """A sentencepiece model. Unset, an spm.model beside the training file is used, or else one is learned."""

    def write_sample(self, folder: Path) -> None:
        write_dialogues(folder)

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        if setup.start is not None:
            file = self._follow(setup, setup.start)
        elif self.vocab:
            file = Path(self.vocab).expanduser()
        else:
            assert data is not None
            file = data.train.files[0].with_name("spm.model")
            file = file if file.is_file() else _learned(setup, data)
        say(f"The vocabulary has {Pieces(file).size:,} pieces{'' if file.name == Pieces.FILE else f', from {file}'}.")
        shutil.copyfile(file, setup.assets / Pieces.FILE)

    def _follow(self, setup: Setup, start: Weights) -> Path:
        file = setup.follow_run(_SIZES, Pieces.FILE)
        if self.vocab:
            raise UserError(f"{start.name} brings its own vocabulary. Leave recipe.vocab out.")
        assert start.options is not None
        followed = {key: start.options[key] for key in ("data.max_context", "data.max_response")}
        if "latent.bias" in start.tensors:
            followed["model.latents"] = len(start.tensors["latent.bias"])
        setup.prefer(followed, f"the run {start.name}")
        return file

    def start(self, setup: Setup, task: Dialog | Nsp) -> None:
        """PLATO and the ranker both start from a plain generator, with their own heads new."""
        if setup.start is not None:
            theirs, ours = setup.start.tensors, dict(task.network.parameters_and_names())
            unshared = [head for head in _HEADS if (f"{head}bias" in theirs) != (f"{head}bias" in ours)]
            load_weights(task.network, theirs, setup.start.name, new=() if setup.importing else unshared)


def _learned(setup: Setup, data: Splits) -> Path:
    most = setup.config.value("model.vocab_size") - 1

    def learn(folder: Path) -> None:
        texts: dict[str, None] = {}  # a turn comes again in each later context
        for exchange in data.train:
            for turn in (*exchange.turns, exchange.response):
                if not isinstance(turn, str):
                    raise UserError(
                        f"{exchange.where} is tokenised. Name its vocabulary: --set recipe.vocab=spm.model."
                    )
                if len(texts) < 1_000_000:
                    texts[turn] = None
        Pieces.learn(texts, most, folder)

    return setup.cached(data.train, learn, "pieces", most) / Pieces.FILE


class PlatoDialog(_DialogueRecipe, Decoding):
    """Train PLATO, or a plain generator, to answer dialogues."""

    loss: ClassVar[str] = "cross-entropy of each response token, plus with a latent that of the response's bag of words"
    defaults: ClassVar[Mapping[str, Any]] = _PUBLISHED | {"train.lr": 4e-5, "train.batch_tokens": 4096}
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "demo": _small(2, 48, 2, 200, 32, 16) | {"model.latents": 4, "train.lr": 0.01, "train.steps": 300},
        "tiny": _small(1, 16, 2, 100, 24, 12) | {"model.latents": 2, "train.lr": 0.02, "train.steps": 40},
        "cpu": _small(2, 128, 4, 4001, 40, 32) | {"train.lr": 3e-3, "train.budget": 12_000_000},
        "generator": {"model.latents": 0, "train.lr": 1e-3, "train.batch_tokens": 8192},
        "fine-tune": _FINE_TUNE,
        "large": _LARGE,
    }

    decoding: Literal["beam", "greedy", "top-k", "top-p"] = "top-k"
    beam: Annotated[int, Ge(1)] = 10
    max_tokens: Annotated[int, Ge(1)] = 64
    entropy: Annotated[float, Ge(0)] = 0.0
    """Weight of the latent's negative entropy in the loss. Knover's, where it is on, is 0.01."""
    ranker: str = ""
    """A run of plato-nsp that chooses among the candidates. Unset, their mean log-probability does."""

    def task(self, setup: Setup) -> Dialog:
        return Dialog(setup, self, self.ranker)

    def phases(self, setup: Setup, task: Dialog) -> Sequence[Phase]:
        return [Phase(DialogLoss(task.network, self.entropy))]


class PlatoNsp(_DialogueRecipe):
    """Train a ranker that tells a dialogue's true response (1) from another dialogue's (0)."""

    loss: ClassVar[str] = "cross-entropy of true against false responses, plus that of masked words"
    defaults: ClassVar[Mapping[str, Any]] = _PUBLISHED | {"train.lr": 1e-4, "train.batch_tokens": 4096}
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "demo": _small(2, 48, 2, 200, 32, 16) | {"model.similarity": True, "train.lr": 5e-3, "train.steps": 500},
        "tiny": _small(1, 16, 2, 100, 24, 12) | {"model.similarity": True, "train.lr": 0.02, "train.steps": 40},
        "cpu": _small(2, 96, 3, 4001, 40, 24)
        | {
            "model.similarity": True,
            "model.dropout": 0.0,
            "recipe.masked": 0.05,
            "train.lr": 2e-3,
            "train.epochs": 2,
            "train.budget": 20_000_000,
        },
        "fine-tune": _FINE_TUNE | {"train.batch_tokens": 2048},
        "large": _LARGE,
    }

    masked: Annotated[float, Gt(0), Lt(1)] = 0.15
    """Share of the words that are masked and predicted in training."""

    def task(self, setup: Setup) -> Nsp:
        return Nsp(setup, self.masked)

    def phases(self, setup: Setup, task: Nsp) -> Sequence[Phase]:
        return [Phase(NspLoss(task.network))]
