"""The steps that an export's description lists, so that a program without zoo can predict from the exported graph.

A `Graph` takes them as its `preprocessing` and `postprocessing`. `step` makes any step, and the other functions make
those that many tasks end with. An export whose `postprocessing` has only those is held to the answers of `predict`.
"""

from typing import Any

from zoo_core.data.labels import Labels

__all__ = ["amount", "best_label", "mean_of_rows", "number", "sigmoid", "softmax", "step", "two_classes", "vector"]


def step(name: str, rule: str, **values: Any) -> dict[str, Any]:
    """Makes a step of your own. `values` must fit into JSON, and `rule` says in words what to do with them."""
    return {"step": name, **values, "rule": rule}


def mean_of_rows() -> dict[str, Any]:
    """Returns the step that joins the outputs for an input that fills several rows of the batch."""
    return step("mean_of_rows", "Take the mean over the input's sequences.")


def softmax() -> dict[str, Any]:
    """Returns the step that turns logits into probabilities that add up to 1."""
    return step("softmax", "Take the softmax.")


def sigmoid() -> dict[str, Any]:
    """Returns the step that turns each logit into a probability of its own."""
    return step("sigmoid", "Take the sigmoid of each number.")


def two_classes() -> dict[str, Any]:
    """Returns the step that turns one probability into those of two labels."""
    return step("two_classes", "The number p is the probability of the second label, and 1 - p is that of the first.")


def best_label(labels: Labels) -> dict[str, Any]:
    """Returns the last step of a classifier, which turns probabilities into the answer that `Labels.answer` gives."""
    rule = (
        "The prediction is the first of the `labels` with the highest probability. Probabilities go by their `names`."
    )
    return step("best_label", rule, labels=list(labels.values), names=list(labels.names))


def number(times: float = 1.0, plus: float = 0.0) -> dict[str, Any]:
    """Returns the last step of a regression. `times` and `plus` bring the graph's one number into the data's units."""
    rule = "The prediction is the number multiplied by `times`, with `plus` added."
    return step("number", rule, times=times, plus=plus)


def amount(
    times: float, plus: float, *, shift: float | None = None, least: float | None = None, most: float | None = None
) -> dict[str, Any]:
    """Returns the last step of a regression with bounds, or of one on the logarithm of the number plus a `shift`."""
    rule = (
        "Multiply the number by `times`, and add `plus`. Unless `shift` is null, take e to that power, and subtract "
        "`shift`. The prediction is that, but at least `least` and at most `most`, unless they are null."
    )
    return step("amount", rule, times=times, plus=plus, shift=shift, least=least, most=most)


def vector() -> dict[str, Any]:
    """Returns the last step of an embedding model, whose prediction is the graph's output as it is."""
    return step("vector", "The prediction is the first row of the output.")
