"""The work for one text grows with its length, and no faster."""

from types import SimpleNamespace

import numpy as np

from zoo_core import Labels
from zoo_datasets import Span
from zoo_text.heads.tagging import Tagging


def test_an_entity_is_not_compared_with_every_word():
    touched = []

    class Counted(np.ndarray):
        def __array_ufunc__(self, ufunc, method, *inputs, **more):
            touched.append(self.size)
            return getattr(ufunc, method)(*map(np.asarray, inputs), **more)

    words = np.array([(number, 4 * number, 4 * number + 3) for number in range(900)])
    example = SimpleNamespace(label=[Span(start, start + 7, "X") for start in range(1, 3600, 12)], where="")
    head = Tagging.__new__(Tagging)
    head.labels = Labels(["O", "B-X", "I-X"])
    assert head._tags(example, words.view(Counted), len(words)).tolist() == [1, 2, 0] * 300
    assert sum(touched) < 10 * len(words)
