"""The head of a classifier that starts from other weights: when it is kept, and how a new one is fitted."""

import warnings
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from mindspore import Tensor, nn

from zoo_core import Labels, Weights

_INVERSE_PENALTIES, _USUAL_INVERSE_PENALTY, _FOLDS = (3.0, 10.0, 30.0, 100.0, 300.0), 30.0, 3
_RIDGE_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_MOST_SEARCHED = 200_000  # rows times classes


def run_labels(weights: Weights) -> Labels | None:
    """Read the labels of the run that these weights belong to. Other weights, and runs without classes, give None."""
    file = weights.file(Labels.FILE) if weights.options else None
    return Labels.load(file.parent) if file else None


def in_head_order(labels: Labels, head_labels: Labels | None) -> Labels:
    """Put a new run's labels in the order of a trained head that has the same classes, so that it can be kept."""
    return head_labels if head_labels and head_labels.same_classes(labels) else labels


def keeps_head(
    network: nn.Cell,
    head: Sequence[str],
    labels: Labels | None,
    tensors: Mapping[str, np.ndarray],
    head_labels: Labels | None,
) -> bool:
    """Tell whether a network takes the weights at the paths `head` from `tensors`, or leaves them random.

    It takes them if they have its shapes, and their `head_labels` are its `labels` in the same order. Outputs that
    have no names are numbered from 0. A network that predicts a number has no labels.
    """
    shapes = _shapes(network)
    if any(np.shape(tensors.get(path, ())) != shapes[path] for path in head):
        return False
    if not labels:
        return not head_labels
    return labels.same_order(head_labels or Labels(range(len(labels))))


def head_paths(network: nn.Cell, outputs: int, build: Callable[[int], nn.Cell]) -> list[str]:
    """Find the weights whose shapes depend on the number of `outputs`. `build` makes the network for another number."""
    shapes = _shapes(network)
    layers = {path.rpartition(".")[0] for path, shape in shapes.items() if shape[:1] == (outputs,)}
    if len(layers) == 1:  # which spares building a large network twice
        return [path for path, shape in shapes.items() if path.rpartition(".")[0] in layers and outputs in shape]
    wider = _shapes(build(outputs + 1))
    return [path for path, shape in shapes.items() if wider.get(path) != shape]


def _shapes(network: nn.Cell) -> dict[str, tuple[int, ...]]:
    """Leaves out LoRA's factors, which a network has once it trains, and no start weights have."""
    weights = network.parameters_and_names()
    return {path: tuple(weight.shape) for path, weight in weights if not path.endswith(("_lora_a", "_lora_b"))}


def fit_logistic_head(
    layer: nn.Cell, features: np.ndarray, targets: np.ndarray, weights: np.ndarray | None, inverse_penalty: float = 0
) -> None:
    """Set a dense layer to the logistic regression of `targets` on `features`, with `weights` for the rows.

    Fine-tuning then does not have to undo a random head. Without an `inverse_penalty`, the features are scaled to an
    average length of 1, and cross-validation chooses the penalty where the rows are enough and not too many.
    """
    from sklearn.linear_model import LogisticRegression, LogisticRegressionCV

    classes, mean = layer.weight.shape[0], features.mean(0)
    length = 1.0 if inverse_penalty else _spread(features)
    fewest = np.unique(targets, return_counts=True)[1].min()
    if inverse_penalty or fewest < _FOLDS or len(targets) * classes > _MOST_SEARCHED:
        model = LogisticRegression(C=inverse_penalty or _USUAL_INVERSE_PENALTY, max_iter=200)
    else:
        model = LogisticRegressionCV(Cs=list(_INVERSE_PENALTIES), cv=_FOLDS, scoring="neg_log_loss", max_iter=200)
    with warnings.catch_warnings(action="ignore"):  # a fit that has not quite converged is a good start too
        model.fit((features - mean) / length, targets, sample_weight=weights)
    slopes, offsets = model.coef_ / length, model.intercept_
    if len(model.classes_) == 2:  # there is one row, for the second class against the first
        slopes, offsets = np.concatenate([-slopes, slopes]) / 2, np.concatenate([-offsets, offsets]) / 2
    weight, bias = np.zeros(layer.weight.shape, np.float32), np.full(classes, offsets.min() - 5.0, np.float32)
    weight[model.classes_], bias[model.classes_] = slopes, offsets - slopes @ mean
    _set(layer, weight, bias)


def fit_logistic_outputs(layer: nn.Cell, features: np.ndarray, marks: np.ndarray) -> None:
    """Set each output of a dense layer to the logistic regression of its column of `marks`, which are 0 or 1."""
    from sklearn.linear_model import LogisticRegression

    mean, length = features.mean(0), _spread(features)
    unit, rows = (features - mean) / length, marks.sum(0)
    slopes, offsets = np.zeros(layer.weight.shape), np.log((rows + 0.5) / (len(marks) - rows + 0.5))
    with warnings.catch_warnings(action="ignore"):
        for output in np.flatnonzero((rows > 0) & (rows < len(marks))):
            model = LogisticRegression(C=_USUAL_INVERSE_PENALTY, max_iter=200).fit(unit, marks[:, output])
            slopes[output], offsets[output] = model.coef_[0] / length, model.intercept_[0]
    _set(layer, slopes, offsets - slopes @ mean)


def fit_linear_head(layer: nn.Cell, features: np.ndarray, numbers: np.ndarray) -> None:
    """Set a dense layer with one output to the ridge regression of `numbers`, with a cross-validated penalty."""
    from sklearn.linear_model import RidgeCV

    if len(numbers) > 1:
        model = RidgeCV(np.array(_RIDGE_PENALTIES) * _spread(features) ** 2).fit(features.astype(np.float64), numbers)
        _set(layer, model.coef_[None], np.ravel(model.intercept_))


def _spread(features: np.ndarray) -> float:
    """The root of the rows' mean squared distance from their mean."""
    return max(float(np.sqrt(((features - features.mean(0)) ** 2).sum(1).mean())), 1e-12)


def _set(layer: nn.Cell, weight: np.ndarray, bias: np.ndarray) -> None:
    layer.weight.set_data(Tensor(weight.astype(np.float32)))
    layer.bias.set_data(Tensor(bias.astype(np.float32)))
