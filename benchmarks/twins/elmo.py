"""The PyTorch twin of ELMo: the same clipped and projected cell, with both directions side by side."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class TwoLstms(nn.Module):
    def __init__(self, cell: int, width: int) -> None:
        super().__init__()
        shapes = (width, 4 * cell), (width, 4 * cell), (1, 4 * cell), (cell, width)
        self.weights = nn.ParameterList(0.05 * torch.randn(2, *shape) for shape in shapes)
        self.state: tuple[Tensor, ...] = ()

    def forward(self, inputs: Tensor) -> Tensor:
        """(2, T, B, P) -> the same."""
        from_input, from_state, bias, projection = self.weights
        cell, output = self.state or (torch.zeros(2, inputs.shape[2], size) for size in projection.shape[1:])
        outputs = []
        for gates in torch.baddbmm(bias, inputs.flatten(1, 2), from_input).unflatten(1, inputs.shape[1:3]).unbind(1):
            let_in, candidate, keep, let_out = torch.baddbmm(gates, output, from_state).chunk(4, 2)
            cell = torch.addcmul((keep + 1).sigmoid() * cell, let_in.sigmoid(), candidate.tanh()).clamp(-3, 3)
            output = torch.bmm(let_out.sigmoid() * cell.tanh(), projection).clamp(-3, 3)
            outputs.append(output)
        self.state = cell.detach(), output.detach()
        return torch.stack(outputs, 1)


class Elmo(nn.Module):
    def __init__(self, options: dict[str, Any], words: int) -> None:
        super().__init__()
        embedding, filters, cell, width = (
            options[f"model.{n}"] for n in ("embedding", "filters", "cell", "projection")
        )
        found = sum(count for _, count in filters)
        self.characters, self.drop = nn.Embedding(261, embedding), nn.Dropout(options["model.dropout"])
        self.convolutions = nn.ModuleList(nn.Conv1d(embedding, count, size) for size, count in filters)
        self.highways = nn.ModuleList(nn.Linear(found, 2 * found) for _ in range(options["model.highways"]))
        self.project, self.softmax = nn.Linear(found, width), nn.Linear(width, words)
        self.lstms = nn.ModuleList(TwoLstms(cell, width) for _ in range(options["model.layers"]))

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        characters = self.characters(batch["words"]).transpose(1, 2)
        vectors = torch.cat([convolution(characters).max(2)[0] for convolution in self.convolutions], 1).relu()
        for highway in self.highways:
            gate, change = highway(vectors).chunk(2, 1)
            vectors = torch.lerp(vectors, change.relu(), gate.sigmoid())
        hidden = functional.embedding(batch["places"], self.project(vectors))
        for number, lstm in enumerate(self.lstms):
            hidden = lstm(self.drop(hidden)) + hidden if number else lstm(self.drop(hidden))
        hidden, table, bias = self.drop(hidden).flatten(0, 2), self.softmax.weight, self.softmax.bias
        negatives, targets = batch["negatives"], batch["targets"]
        logits = functional.linear(
            hidden, table.index_select(0, negatives), bias[negatives] - batch["negatives_expected"]
        )
        of_targets = (table.index_select(0, targets) * hidden).sum(1) + bias[targets] - batch["targets_expected"]
        excess = logits.logsumexp(1) - of_targets
        return torch.where(batch["among_negatives"], excess, functional.softplus(excess)).mean()
