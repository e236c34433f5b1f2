"""Finding the head of any image network, and fitting it to features that are computed once."""

import warnings
from itertools import pairwise

import numpy as np
from mindspore import Tensor, nn

from zoo_core import Model, Rows, generator, say
from zoo_vision.task import ImageTask

_MOST_ROWS, _AT_ONCE = 5000, 16
_STRENGTHS, _USUAL_STRENGTH, _FOLDS = (3.0, 10.0, 30.0, 100.0, 300.0), 30.0, 3
_MOST_SEARCHED = 200_000  # rows times classes


def head_of(network: nn.Cell, model: Model, classes: int, size: int) -> list[str]:
    """The paths of the weights whose shapes depend on the number of classes."""
    shapes = _shapes(network)
    candidates = [path for path, shape in shapes.items() if shape[:1] == (classes,)]
    if len({path.rpartition(".")[0] for path in candidates}) == 1:
        return candidates
    wider = _shapes(model.build(classes=classes + 1, size=size))
    return [path for path, shape in shapes.items() if wider.get(path) != shape]


def _shapes(network: nn.Cell) -> dict[str, tuple[int, ...]]:
    return {path: tuple(parameter.shape) for path, parameter in network.parameters_and_names()}


def fit_head(task: ImageTask, head: list[str], seed: int, rows: Rows) -> None:
    """A logistic regression on what the last layer sees, so that a random head's gradients never reach the backbone."""
    chosen, classes = _evenly_by_class(rows["target"], seed), len(task.labels)
    layer = dict(task.network.cells_and_names())[head[-1].rpartition(".")[0]]
    say(f"Computing the features of {len(chosen):,} images, to fit the head on them.")
    features, targets = _features(task, layer, rows, chosen), rows["target"][chosen]
    if features is None or len(np.unique(targets)) < 2:
        say("The head is not one dense layer with a bias, or the rows have one class, so it starts from random values.")
        return
    weights = np.bincount(rows["target"])[targets] / np.bincount(targets)[targets]  # undoes the even choice
    weights *= 1 if task.class_weights is None else task.class_weights[targets]
    weight, bias = _regression(features, targets, weights / weights.mean(), classes)
    layer.weight.set_data(Tensor(weight.astype(np.float32)))
    layer.bias.set_data(Tensor(bias.astype(np.float32)))


def _evenly_by_class(targets: np.ndarray, seed: int) -> np.ndarray:
    """A sample in which a rare class keeps all its rows."""
    shuffled = generator(seed, "head").permutation(len(targets))
    by_class = shuffled[np.argsort(targets[shuffled], kind="stable")]
    place_in_class = np.arange(len(targets)) - np.searchsorted(targets[by_class], targets[by_class])
    return np.sort(by_class[np.argsort(place_in_class, kind="stable")[:_MOST_ROWS]])


def _features(task: ImageTask, layer: nn.Cell, rows: Rows, chosen: np.ndarray) -> np.ndarray | None:
    """None unless the logits are the layer's weight times its input, plus its bias."""
    if getattr(layer, "bias", None) is None or getattr(getattr(layer, "weight", None), "ndim", 0) != 2:
        return None
    seen: list[np.ndarray] = []
    hook = layer.register_forward_pre_hook(lambda cell, inputs: seen.append(inputs[0].asnumpy().copy()))
    task.network.set_train(False)
    try:
        for number, (start, end) in enumerate(pairwise([*range(0, len(chosen), _AT_ONCE), len(chosen)]), 1):
            logits = task.network(Tensor(task.collate(rows, chosen[start:end], None)["images"])).asnumpy()
            if len(seen) != number or seen[-1].shape != (end - start, layer.weight.shape[1]):
                return None
            if not np.allclose(logits, seen[-1] @ layer.weight.asnumpy().T + layer.bias.asnumpy(), 0.05, 0.05):
                return None
    finally:
        hook.remove()
    return np.concatenate(seen)


def _regression(
    features: np.ndarray, targets: np.ndarray, weights: np.ndarray, classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Cross-validation on these rows chooses the penalty, where they are enough and not too many."""
    from sklearn.linear_model import LogisticRegression, LogisticRegressionCV

    mean, counts = features.mean(0), np.unique(targets, return_counts=True)[1]
    length = max(float(np.sqrt(((features - mean) ** 2).sum(1).mean())), 1e-12)
    if counts.min() >= _FOLDS and len(targets) * classes <= _MOST_SEARCHED:
        model = LogisticRegressionCV(Cs=list(_STRENGTHS), cv=_FOLDS, scoring="neg_log_loss", max_iter=200)
    else:
        model = LogisticRegression(C=_USUAL_STRENGTH, max_iter=200)
    with warnings.catch_warnings(action="ignore"):  # a fit that has not quite converged is a good start too
        model.fit((features - mean) / length, targets, sample_weight=weights)
    found, offsets = model.coef_ / length, model.intercept_
    if len(model.classes_) == 2:  # one row, for the second class against the first
        found, offsets = np.concatenate([-found, found]) / 2, np.concatenate([-offsets, offsets]) / 2
    weight, bias = np.zeros((classes, features.shape[1])), np.full(classes, offsets.min() - 5.0)
    weight[model.classes_], bias[model.classes_] = found, offsets - found @ mean
    return weight, bias
