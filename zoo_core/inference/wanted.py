"""What a caller wants of an answer, beyond what its task gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from zoo_core.base.errors import UserError

if TYPE_CHECKING:
    from zoo_core.api.task import Task


@dataclass(frozen=True)
class Wanted:
    embed: bool = False
    top_k: int | None = None
    explain: bool = False

    def __post_init__(self) -> None:
        if self.top_k is not None and self.top_k < 1:
            raise UserError(f"--top-k must be at least 1, not {self.top_k}.")
        if self.embed and (self.top_k or self.explain):
            raise UserError("--embed gives a vector in place of the answer. Leave --top-k and --explain out.")

    def finished(
        self, task: "Task", example: Any, answer: dict[str, Any], batch_size: int, sure: Mapping[str, Any] | None
    ) -> dict[str, Any]:
        """`sure` is that of the run's result."""
        if self.embed or not (sure or self.explain or self.top_k):
            return answer
        # They import MindSpore, and the server listens before that.
        from zoo_core.inference.certainty import marked
        from zoo_core.inference.explanations import explanation, with_top_k

        if sure:
            answer = marked(answer, sure["threshold"])
        if self.explain:
            answer = answer | {"explanation": explanation(task, example, answer, batch_size)}
        return with_top_k(answer, self.top_k) if self.top_k else answer
