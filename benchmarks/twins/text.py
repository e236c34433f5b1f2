"""PyTorch twins of the BERT families and the Transformer. Batches are padded: (B, T)."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Batch = dict[str, Tensor]


def fine_tuning(name: str, outputs: int) -> tuple[nn.Module, list[Callable]]:
    import transformers

    model = transformers.BertForSequenceClassification.from_pretrained(name, num_labels=outputs)
    return model, [lambda b: model(b["ids"], b["ids_real"], b["segments"], labels=b["target"]).loss]


def lora(name: str, rank: int) -> tuple[nn.Module, list[Callable]]:
    """PEFT on every dense layer of a decoder, with the head at the answers alone. Padding comes last, unmasked."""
    import peft
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    peft.get_peft_model(model, peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear"))

    def loss(batch: Batch) -> Tensor:
        hidden, learned = model.model(batch["tokens"][:, :-1], use_cache=False)[0], batch["learned"][:, 1:]
        return functional.cross_entropy(model.lm_head(hidden[learned]), batch["tokens"][:, 1:][learned])

    return model, [loss]


class Ternary(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weight: Tensor, axes: tuple[int, ...]) -> Tensor:
        size = weight.abs().clamp_(max=3)
        kept = size > 0.7 * size.mean(axes, keepdim=True)
        scale = size.mul_(kept).sum(axes, keepdim=True) / kept.sum(axes, keepdim=True).clamp(min=1)
        return weight.sign().mul_(kept).mul_(scale)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


class EightBits(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, ends: Tensor) -> Tensor:
        low, high = ends.lerp_(torch.stack(values.aminmax()), 0.1).tolist()
        return values.clamp(low, high).div_(step := (high - low) / 255).round_().mul_(step)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


class TracedBert(nn.Module):
    """It gives the hidden states and the attention scores too, which transformers does not."""

    def __init__(self, layers: int, hidden: int, ffn: int, outputs: int, dropout: float, ternary: bool) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(rows, hidden) for rows in (30522, 2, 512))
        shapes = [*[(hidden, hidden)] * 4, (hidden, ffn), (ffn, hidden)]
        self.blocks = nn.ModuleList(nn.ModuleList(nn.Linear(*shape) for shape in shapes) for _ in range(layers))
        self.norms = nn.ModuleList(nn.LayerNorm(hidden) for _ in range(2 * layers + 1))
        self.pooler, self.classifier, self.drop = (
            nn.Linear(hidden, hidden),
            nn.Linear(hidden, outputs),
            nn.Dropout(dropout),
        )
        self.ternary, self.ranges = ternary, torch.tensor([-2.5, 2.5]).repeat(10 * layers, 1)

    def forward(self, batch: Batch) -> tuple[list[Tensor], list[Tensor], Tensor]:
        ranges, words = iter(self.ranges), self.tables[0].weight

        def rounded(values: Tensor) -> Tensor:
            return EightBits.apply(values, next(ranges)) if self.ternary else values

        def dense(layer: nn.Linear, values: Tensor) -> Tensor:
            weight = Ternary.apply(layer.weight, (0, 1)) if self.ternary else layer.weight
            return functional.linear(rounded(values), weight, layer.bias)

        hidden = functional.embedding(batch["ids"], Ternary.apply(words, (1,)) if self.ternary else words)
        hidden = hidden + self.tables[1](batch["segments"]) + self.tables[2].weight[: hidden.shape[1]]
        states, all_scores = [self.drop(self.norms[-1](hidden))], []
        bias = ~batch["ids_real"][:, None, None] * -10000.0
        for number, (*attention, output, expand, contract) in enumerate(self.blocks):
            query, key, value = (dense(name, states[-1]).unflatten(2, (12, -1)).transpose(1, 2) for name in attention)
            all_scores.append(rounded(query * query.shape[-1] ** -0.5) @ rounded(key).mT)
            mixed = rounded(self.drop((all_scores[-1] + bias).softmax(-1))) @ rounded(value)
            hidden = self.norms[2 * number](states[-1] + self.drop(dense(output, mixed.transpose(1, 2).flatten(2))))
            change = dense(contract, functional.gelu(dense(expand, hidden)))
            states.append(self.norms[2 * number + 1](hidden + self.drop(change)))
        return states, all_scores, self.classifier(self.drop(self.pooler(states[-1][:, 0]).tanh()))


def distillation(options: dict[str, Any], outputs: int, *, ternary: bool) -> tuple[nn.Module, list[Callable]]:
    """From BERT-base. The weights are random, which costs the same."""
    layers, hidden, ffn, dropout = (options[f"model.{name}"] for name in ("layers", "hidden", "ffn", "dropout"))
    teacher = TracedBert(12, 768, 3072, outputs, 0, False).requires_grad_(False)
    student, lift = TracedBert(layers, hidden, ffn, outputs, dropout, ternary), nn.Linear(hidden, 768)

    def loss(batch: Batch, of_layers: bool, of_outputs: bool) -> Tensor:
        found, wanted, real, total = student(batch), teacher(batch), batch["ids_real"], torch.zeros(())
        pairs = (real[:, :, None] & real[:, None])[:, None]
        for layer in range(layers + 1) if of_layers else ():
            theirs, state = layer * 12 // layers, found[0][layer] if hidden == 768 else lift(found[0][layer])
            total = total + ((state - wanted[0][theirs]).square().mean(2) * real).sum() / real.sum()
            if layer:
                total = (
                    total + ((found[1][layer - 1] - wanted[1][theirs - 1]).square() * pairs).sum() / pairs.sum() / 12
                )
        if of_outputs and outputs == 1:
            return total + functional.mse_loss(found[2][:, 0], batch["target"])
        return total + functional.cross_entropy(found[2], wanted[2].softmax(1)) if of_outputs else total

    parts = [(True, True)] if ternary else [(True, False), (False, True)]
    return nn.ModuleList([student, lift]), [lambda batch, part=part: loss(batch, *part) for part in parts]


class Attention(nn.Module):
    def __init__(self, hidden: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.heads, self.p = nn.LayerNorm(hidden), heads, dropout
        self.query, self.key_value, self.output = (nn.Linear(hidden, n * hidden, bias=False) for n in (1, 2, 1))

    def forward(self, hidden: Tensor, memory: Tensor | None, real: Tensor | None) -> Tensor:
        normed = self.norm(hidden)
        parts = self.query(normed), *self.key_value(normed if memory is None else memory).chunk(2, -1)
        mixed = functional.scaled_dot_product_attention(
            *(part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts),
            attn_mask=None if real is None else real[:, None, None],
            dropout_p=self.p,
            is_causal=real is None,
        )
        return hidden + functional.dropout(self.output(mixed.transpose(1, 2).flatten(2)), self.p)


class Translator(nn.Module):
    def __init__(self, options: dict[str, Any], words: int) -> None:
        super().__init__()
        layers, hidden, heads, ffn, p = (options[f"model.{n}"] for n in ("layers", "hidden", "heads", "ffn", "dropout"))
        self.words, self.drop, self.positions = nn.Embedding(words, hidden), nn.Dropout(p), torch.randn(256, hidden)
        nn.init.normal_(self.words.weight, std=hidden**-0.5)
        self.attention = nn.ModuleList(Attention(hidden, heads, p) for _ in range(3 * layers))
        self.ffn = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(hidden),
                nn.Linear(hidden, ffn),
                nn.ReLU(True),
                self.drop,
                nn.Linear(ffn, hidden),
                self.drop,
            )
            for _ in range(2 * layers)
        )
        self.norms, self.layers = nn.ModuleList(nn.LayerNorm(hidden) for _ in range(2)), layers

    def embed(self, ids: Tensor) -> Tensor:
        return self.drop(self.words(ids) * math.sqrt(self.words.embedding_dim) + self.positions[: ids.shape[1]])

    def forward(self, batch: Batch) -> Tensor:
        memory, real = self.embed(batch["source"]), batch["source_real"]
        for layer in range(self.layers):
            memory = self.attention[3 * layer](memory, None, real)
            memory = memory + self.ffn[2 * layer](memory)
        memory, hidden = self.norms[0](memory), self.embed(batch["target"].roll(1, 1))
        for layer in range(self.layers):
            hidden = self.attention[3 * layer + 2](self.attention[3 * layer + 1](hidden, None, None), memory, real)
            hidden = hidden + self.ffn[2 * layer + 1](hidden)
        logits = self.norms[1](hidden[batch["target_real"]]) @ self.words.weight.T
        return functional.cross_entropy(logits, batch["target"][batch["target_real"]], label_smoothing=0.1)
