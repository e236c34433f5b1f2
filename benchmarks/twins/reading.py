"""The PyTorch twins of the rows `cmrc2018` and `c3` of docs/results.md. It needs transformers and nltk.

python benchmarks/twins/reading.py ../shared/data cmrc2018|c3

Reading, windows, network and decoding are independent of zoo. Only the scoring of answers is shared.
"""

import gzip
import json
import random
import runpy
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

SIZES = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 256}
BATCH, STEPS, RATE, LONGEST_ANSWER = 16, 200, 2e-3, 64
SCORES = Path(__file__).parents[2] / "plugins/zoo_text/heads/answer_scores.py"
Row = dict[str, Any]


def load(file: Path) -> Any:
    return json.loads(gzip.decompress(file.read_bytes()))


def groups(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    return (rows[start : start + BATCH] for start in range(0, len(rows), BATCH))


def train(model: torch.nn.Module, rows: list[Row], loss: Callable[[Sequence[Row]], torch.Tensor]) -> None:
    weights = list(model.parameters())
    decays = [{"params": [w for w in weights if (w.ndim > 1) == on], "weight_decay": 0.01 * on} for on in (0, 1)]
    optimizer = torch.optim.AdamW(decays, RATE, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, STEPS // 10, STEPS)
    for group in groups(random.sample(rows, STEPS * BATCH)):
        loss(group).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.eval().requires_grad_(False)


def cmrc2018(folder: Path, tokenizer: Any, config: transformers.BertConfig) -> dict[str, float]:
    model, scoring = transformers.BertForQuestionAnswering(config), runpy.run_path(str(SCORES))["cmrc"]

    def read(split: str) -> list[Row]:
        passages = (
            paragraph
            for article in load(folder / f"cmrc2018_{split}.json.gz")["data"]
            for paragraph in article["paragraphs"]
        )
        return [asked | {"context": passage["context"]} for passage in passages for asked in passage["qas"]]

    def windows(rows: Sequence[Row]) -> tuple[Any, list[int], torch.Tensor]:
        """With each one's row, and its tokens' characters, which are (0, 0) outside the context."""
        inputs = tokenizer(
            [row["question"] for row in rows],
            [row["context"] for row in rows],
            max_length=256,
            stride=78,
            truncation="only_second",
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
            padding=True,
            return_tensors="pt",
        )
        offsets = inputs.pop("offset_mapping") * inputs["token_type_ids"][..., None]
        return inputs, inputs.pop("overflow_to_sample_mapping").tolist(), offsets

    def loss(rows: Sequence[Row]) -> torch.Tensor:
        inputs, numbers, offsets = windows(rows)
        targets = torch.zeros(len(numbers), 2, dtype=torch.long)
        for target, number, spans in zip(targets, numbers, offsets, strict=True):
            answer, real = rows[number]["answers"][0], spans[spans[:, 1] > 0]
            start, end = answer["answer_start"], answer["answer_start"] + len(answer["text"])
            inside = ((spans[:, 0] < end) & (spans[:, 1] > max(start, 0))).nonzero()[:, 0]
            if len(inside) and real[0, 0] <= start and end <= real[-1, 1]:
                target[:] = inside[[0, -1]]
        return model(**inputs, start_positions=targets[:, 0], end_positions=targets[:, 1]).loss

    train(model, read("dev"), loss)
    scores = []
    for rows in groups(read("trial")):
        inputs, numbers, offsets = windows(rows)
        starts, ends = (logits.masked_fill(offsets[..., 1] == 0, -1e4) for logits in model(**inputs)[:2])
        allowed = torch.ones(starts.shape[1], starts.shape[1]).triu().tril(LONGEST_ANSWER - 1)
        totals, places = (starts[:, :, None] + ends[:, None] + allowed.log()).flatten(1).max(1)
        for number, row in enumerate(rows):
            best = max((at for at, owner in enumerate(numbers) if owner == number), key=totals.__getitem__)
            first, last = divmod(int(places[best]), starts.shape[1])
            answer = row["context"][offsets[best, first, 0] : offsets[best, last, 1]]
            scores.append(scoring(answer, [given["text"] for given in row["answers"]]))
    return dict(zip(("exact_match", "f1"), torch.tensor(scores).mean(0).tolist(), strict=True))


def c3(folder: Path, tokenizer: Any, config: transformers.BertConfig) -> dict[str, float]:
    config.num_labels = 1
    model = transformers.BertForSequenceClassification(config)

    def read(split: str) -> list[Row]:
        documents = (document for half in "dm" for document in load(folder / f"c3-{half}-{split}.json.gz"))
        return [question | {"context": "\n".join(lines)} for lines, asked, _ in documents for question in asked]

    def logits_and_truth(rows: Sequence[Row]) -> tuple[torch.Tensor, torch.Tensor]:
        pairs = [(row["context"], f"{row['question']} {choice}") for row in rows for choice in row["choice"]]
        logits = model(**tokenizer(pairs, max_length=96, truncation=True, padding=True, return_tensors="pt")).logits
        by_row = torch.nn.utils.rnn.pad_sequence(logits[:, 0].split([len(row["choice"]) for row in rows]), True, -1e4)
        return by_row, torch.tensor([row["choice"].index(row["answer"]) for row in rows])

    train(model, read("train"), lambda rows: torch.nn.functional.cross_entropy(*logits_and_truth(rows)))
    right = [logits.argmax(1) == truth for logits, truth in map(logits_and_truth, groups(read("dev")))]
    return {"accuracy": torch.cat(right).float().mean().item()}


def main() -> None:
    data, name = Path(sys.argv[1]), sys.argv[2]
    transformers.set_seed(0)
    torch.set_flush_denormal(True)
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-bert/bert-base-chinese", do_lower_case=True)
    config = transformers.BertConfig(vocab_size=len(tokenizer), **SIZES)
    print(json.dumps({"cmrc2018": cmrc2018, "c3": c3}[name](data / name, tokenizer, config)))


if __name__ == "__main__":
    main()
