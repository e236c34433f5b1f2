"""The features of a pretrained backbone: to fit a head on, and to tell what training the images need."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from mindspore import nn

from zoo_core import Batch, Rows, Splits, UserError, generator, replaying, say
from zoo_models import OneClass
from zoo_vision.task import ImageTask

_AT_ONCE, _FOLDS, _MOST_MIRRORED = 4, 10, 160
_FEWEST_TO_TELL = 20
_PENALTY = 0.3  # of the ridge regression, for features whose average length is 1
_MOST_LOST, _LEAST_EXPLAINED = 1.15, 0.5


class Features:
    """Computes what the last layer reads, once for each image. The backbone must not change meanwhile."""

    def __init__(self, most_rows: int, seed: int, known: dict[bytes, np.ndarray]) -> None:
        """`known` holds the features of this backbone that have been computed, and gets the new ones."""
        self._most_rows, self._seed, self._known = most_rows, seed, known

    def chosen(self, classes: np.ndarray) -> np.ndarray:
        """Draws a sample of rows in which a rare class keeps all its rows."""
        shuffled = generator(self._seed, "head").permutation(len(classes))
        by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
        place_in_class = np.arange(len(classes)) - np.searchsorted(classes[by_class], classes[by_class])
        return np.sort(by_class[np.argsort(place_in_class, kind="stable")[: self._most_rows]])

    def of(
        self, task: ImageTask, layer: nn.Cell, rows: Rows, chosen: np.ndarray, *, mirrored: bool = False
    ) -> np.ndarray | None:
        """Gives None unless the outputs are the layer's weight times the features, plus its bias."""
        if getattr(layer, "bias", None) is None or getattr(getattr(layer, "weight", None), "ndim", 0) != 2:
            return None
        keys = [hashlib.blake2b(rows["pixels"][row].data).digest() + bytes([mirrored]) for row in chosen]
        new = [(key, row) for key, row in zip(keys, chosen, strict=True) if key not in self._known]
        weight, bias = layer.weight.asnumpy(), layer.bias.asnumpy()
        for start in range(0, len(new), _AT_ONCE):
            names, group = zip(*new[start : start + _AT_ONCE], strict=True)
            images = task.collate(rows, np.resize(group, _AT_ONCE), None)["images"]
            batch = Batch({"images": images[..., ::-1].copy() if mirrored else images}, np.array(group))
            try:
                outputs, vectors = map(np.array, task.embed(rows, batch))
            except UserError:
                return None
            if vectors.shape[1] != weight.shape[1] or not np.allclose(outputs, vectors @ weight.T + bias, 0.05, 0.05):
                return None
            self._known |= zip(names, vectors, strict=True)
        return np.stack([self._known[key] for key in keys])

    def fit_head(self, task: ImageTask, layer: nn.Cell, rows: Rows) -> None:
        """Fits the last layer to its features, so that a random head's gradients never reach the backbone."""
        assert task.readout is not None
        trained = np.setdiff1d(np.arange(len(rows)), task.held_back(rows))
        classes = rows["target"] if isinstance(task.readout, OneClass) else np.zeros(len(rows), np.int32)
        chosen = np.intersect1d(self.chosen(classes), trained)
        say(f"Fitting the head to the features of {len(chosen):,} images.")
        task.network.set_train(False)
        with replaying(task.network):
            features = self.of(task, layer, rows, chosen)
        if features is None:
            say("The head is not one dense layer with a bias, so it starts from random values.")
            return
        weights = np.bincount(classes)[classes[chosen]] / np.bincount(classes[chosen])[classes[chosen]]  # undoes that
        weights *= 1 if task.class_weights is None else task.class_weights[classes[chosen]]
        task.readout.fit(layer, features, task.readout.wanted(rows, chosen), weights / weights.mean())


@dataclass(frozen=True)
class Survey:
    """The features of training images, and how well a linear head does on those of them that it has not seen."""

    task: ImageTask
    layer: nn.Cell
    source: Features
    data: Splits
    chosen: np.ndarray
    has_all_rows: bool
    features: np.ndarray
    targets: np.ndarray
    """(rows, outputs): a mark for each class or label, or the number."""

    @classmethod
    def of(cls, task: ImageTask, layer: nn.Cell, source: Features, data: Splits) -> "Survey | None":
        """Gives None if the rows are too few, or the head is not one dense layer."""
        readout = task.readout
        assert readout is not None
        is_class = isinstance(readout, OneClass)
        classes = np.array([readout.encode([example])[0] if is_class else 0 for example in data.train])
        if len(classes) < _FEWEST_TO_TELL:
            return None
        chosen = source.chosen(classes)
        say(f"Computing the features of {len(chosen):,} training images.")
        features, targets = [], []
        with replaying(task.network):
            for rows in _encoded(task, data, chosen):
                every = np.arange(len(rows))
                if (found := source.of(task, layer, rows, every)) is None:
                    return None
                features.append(found)
                targets.append(readout.wanted(rows, every))
        wanted = np.concatenate(targets)
        columns = wanted[:, None] == np.arange(task.outputs) if is_class else wanted.reshape(len(wanted), -1)
        everything = len(chosen) == len(classes)
        return cls(task, layer, source, data, chosen, everything, np.concatenate(features), columns.astype(np.float32))

    def accuracy(self) -> float:
        """The mean of the classes' recalls."""
        truth = self.targets.argmax(1)
        is_right = self._held_out(self.features, np.arange(len(truth))).argmax(1) == truth
        return float(np.mean([is_right[truth == number].mean() for number in np.unique(truth)]))

    def mirroring_is_safe(self) -> bool:
        sample = np.sort(generator("mirrored").permutation(len(self.chosen))[:_MOST_MIRRORED])
        with replaying(self.task.network):
            parts = [
                self.source.of(self.task, self.layer, rows, np.arange(len(rows)), mirrored=True)
                for rows in _encoded(self.task, self.data, self.chosen[sample])
            ]
        mirrored = np.concatenate([part for part in parts if part is not None])
        plain, turned = (self._held_out(features, sample) for features in (self.features[sample], mirrored))
        return survives_mirroring(self.targets[sample], plain, turned)

    def _held_out(self, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Gives the outputs for features of these rows, each from a head that was fitted without that row."""
        from sklearn.linear_model import Ridge

        folds = generator("folds").permutation(len(self.features)) % _FOLDS
        head, outputs = Ridge(_PENALTY * self.features.var(0).sum() + 1e-12), np.empty_like(self.targets[rows])
        for fold in np.unique(folds[rows]):
            head.fit(self.features[folds != fold].astype(np.float64), self.targets[folds != fold])
            is_held = folds[rows] == fold
            outputs[is_held] = head.predict(features[is_held]).reshape(is_held.sum(), -1)
        return outputs


def survives_mirroring(targets: np.ndarray, plain: np.ndarray, mirrored: np.ndarray) -> bool:
    """Compares held-out outputs for images and for their mirror images, each (rows, outputs), with the targets.

    It is not enough that mirroring costs nothing: features that cannot tell left from right lose nothing by it. So each
    output must also be predicted well from the mirror images.
    """
    plain_errors, mirrored_errors = (((outputs - targets) ** 2).mean(0) for outputs in (plain, mirrored))
    varies = targets.var(0) > 0
    explained = 1 - mirrored_errors[varies] / targets.var(0)[varies]
    costs_little = mirrored_errors.sum() <= _MOST_LOST * plain_errors.sum()
    return bool(costs_little and varies.any() and explained.min() >= _LEAST_EXPLAINED)


def _encoded(task: ImageTask, data: Splits, chosen: Sequence[int] | np.ndarray) -> Iterator[Rows]:
    wanted = set(np.asarray(chosen).tolist())
    examples = (example for place, example in enumerate(data.train) if place in wanted)
    while chunk := list(islice(examples, 8 * _AT_ONCE)):
        yield Rows.of([task.encode(chunk, labels=True)])
