"""Predicts from an ONNX export and its description alone. It does not use zoo, so you can copy it or port it.

python scripts/predict_from_export.py model.onnx '["A fine film.", ["a first text", "and its second"]]'

An input is a text, a pair of texts, an image's path, a list of numbers, or an object: a table's row, or a question with
its choices. The script needs numpy and onnxruntime, and tokenizers for texts, Pillow for images or regex for a table's
words. It reads dates in ISO 8601 only. Each step of the description is the method of that name.
"""

import json
import re
import sys
import unicodedata
import zlib
from datetime import UTC, datetime
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

Json = dict[str, Any]


class Export:
    def __init__(self, file: Path) -> None:
        self.description = json.loads(Path(f"{file}.json").read_text("utf-8"))
        self.session = onnxruntime.InferenceSession(file)
        self.preprocessing = Preprocessing(Path(f"{file}.assets"), self.description["inputs"][0]["shape"][-1])
        if not (self.description["preprocessing"]["steps"] and self.description["postprocessing"]["steps"]):
            raise SystemExit(f"{file}.json does not list all the steps. Follow its `about` in a program of your own.")

    def predict(self, given: Any) -> Json:
        value = given
        for step in self.description["preprocessing"]["steps"]:
            value = getattr(self.preprocessing, step["step"])(value, step)
        arrays = value if isinstance(value, dict) else {self.description["inputs"][0]["name"]: value[None]}
        inputs = {end["name"]: np.asarray(arrays[end["name"]], end["dtype"]) for end in self.description["inputs"]}
        value = self.session.run(None, inputs)[0].astype(np.float64)
        for step in self.description["postprocessing"]["steps"]:
            value = getattr(Postprocessing(given, arrays), step["step"])(value, step)
        if sure := self.description.get("sure"):
            value["sure"] = sure["threshold"] is not None and _confidence(value) >= sure["threshold"]
        return value


class Preprocessing:
    """Each method turns the result of the step before it into the next."""

    def __init__(self, assets: Path, fixed_length: int | None) -> None:
        self.assets, self.fixed_length, self.loaded = assets, fixed_length, dict[str, Any]()

    # Texts.

    def choice_texts(self, given: Json, step: Json) -> list[str]:
        asked = f"{given['question']} " if given.get("context") else ""
        texts = [given.get("context") or given["question"], *((asked + choice).strip() for choice in given["choices"])]
        return [text.replace(step["gap"], step["mask_token"]) for text in texts]

    def prompt(self, given: str | Json, step: Json) -> str:
        """A text is a query, unless it is given as {"document": TEXT}."""
        ((role, text),) = given.items() if isinstance(given, dict) else [("query", given)]
        return text if text.startswith(tuple(filter(None, (step[role], step["document"])))) else step[role] + text

    def tokenize(self, given: str | list[str], step: Json) -> list[Any]:
        from tokenizers import Tokenizer

        if step["file"] not in self.loaded:
            saved = (self.assets / step["file"]).read_text("utf-8")
            if pipeline := step.get("pipeline"):
                vocab = {token: number for number, token in enumerate(saved.removesuffix("\n").split("\n"))}
                saved = json.dumps(pipeline | {"model": pipeline["model"] | {"vocab": vocab}})
            self.loaded[step["file"]] = Tokenizer.from_str(saved)
            self.loaded[step["file"]].encode_special_tokens = step["split_special_tokens"]
        texts = [given] if isinstance(given, str) else given
        return [(text, self.loaded[step["file"]].encode(text, add_special_tokens=False)) for text in texts]

    def each_text(self, texts: list[Any], step: Json) -> list[Json]:
        return [{"first": tokens.ids} for _, tokens in texts]

    def each_choice(self, texts: list[Any], step: Json) -> list[Json]:
        return [{"first": texts[0][1].ids, "second": tokens.ids} for _, tokens in texts[1:]]

    def text_windows(self, texts: list[Any], step: Json) -> list[Json]:
        first, second = texts[0][1].ids, texts[1][1].ids if texts[1:] else None
        room = step["room" if second is None else "room_for_pair"]
        if step["most"] == 1 or len(first) + len(second or ()) <= room:
            return [{"first": first, "second": second}]
        if second is None:
            return [{"first": first[a:b]} for a, b in _windows(len(first), room, step)]
        kept, longer = min(first, second, key=len)[: room // 2], max(second, first, key=len)
        parts = [longer[a:b] for a, b in _windows(len(longer), room - len(kept), step)]
        return [
            {"first": part, "second": kept} if longer is first else {"first": kept, "second": part} for part in parts
        ]

    def word_windows(self, texts: list[Any], step: Json) -> list[Json]:
        ((text, tokens),) = texts
        words = _words_by_characters(text, tokens) if step["words"] == "characters" else _words(tokens)
        spans = _windows(len(tokens.ids), step["room"], step, [word[0] for word in words])
        ends = [(begin + end) // 2 for (_, end), (begin, _) in pairwise(spans)] + [spans[-1][1]]
        return [
            {"first": tokens.ids[a:b], "words": [(1 + at - a, *span) for at, *span in words if low <= at < high]}
            for (a, b), low, high in zip(spans, [0, *ends], ends, strict=False)
        ]

    def context_windows(self, texts: list[Any], step: Json) -> list[Json]:
        (_, question), (_, context) = texts
        asked = question.ids[: step["room_for_pair"] // 2]
        spans = _windows(
            len(context.ids), step["room_for_pair"] - len(asked), step, [word[0] for word in _words(context)]
        )
        return [{"first": asked, "second": context.ids[a:b], "offsets": context.offsets[a:b]} for a, b in spans]

    def lay_out(self, sequences: list[Json], step: Json) -> Json:
        rows = []
        for sequence in sequences:
            if (second := sequence.get("second")) is None:
                start, rest = [*step["before"], *sequence["first"][: step["room"]], *step["after"]], []
            else:
                room = step["room_for_pair"]
                kept = min(len(sequence["first"]), max(room - len(second), (room + 1) // 2))
                start = [*step["before"], *sequence["first"][:kept], *step["between"]]
                rest = [*second[: room - kept], *step["after"]]
            rows.append([start + rest, [0] * len(start) + [step["second_type"]] * len(rest), [1] * len(start + rest)])
            sequence["second_at"] = len(start)
        length = self.fixed_length or max(len(row[0]) for row in rows)
        ids, types, mask = np.stack([np.pad(row, ((0, 0), (0, length - len(row[0])))) for row in rows], 1)
        return {"input_ids": ids, "token_type_ids": types, "attention_mask": mask, "sequences": sequences}

    def pad(self, arrays: Json, step: Json) -> Json:
        ids, lengths = arrays["input_ids"], arrays["attention_mask"].sum(1)
        length = self.fixed_length or next(each for each in step["padded_lengths"] if each >= ids.shape[1])
        return {"ids": np.pad(ids, ((0, 0), (0, length - ids.shape[1]))), "lengths": lengths}

    # Images.

    def decode_image(self, path: str, step: Json) -> Any:
        from PIL import Image, ImageOps

        with Image.open(path) as opened:
            if step["jpeg_draft"]:
                opened.draft(None, (step["jpeg_draft"],) * 2)
            image = ImageOps.exif_transpose(opened)
        if image.mode.startswith(("I", "F")):
            values = np.nan_to_num(np.asarray(image))
            usual = 255 if values.max() <= 255.5 else 65535
            if image.mode == "F" and values.max() <= 1.01:
                usual = 1
            white = step["white"] or usual
            values = values // 256 if white == 65535 else (values * (255 / white)).round()
            image = Image.fromarray(values.clip(0, 255).astype(np.uint8))
        background = Image.new("RGBA", image.size, tuple(step["background"]))
        return Image.alpha_composite(background, image.convert("RGBA")).convert("RGB")

    def scale(self, image: Any, step: Json) -> Any:
        shorter, wanted = min(image.size), step["shorter_side"]
        if shorter > wanted if step["only_if"] == "larger" else shorter < wanted:
            return self.resize(image, step | {"size": [side * wanted // shorter for side in image.size]})
        return image

    def centre_square(self, image: Any, step: Json) -> Any:
        side = max(round(min(image.size) * step["share"]), 1)
        left, top = ((int if step["round_down"] else round)((length - side) / 2) for length in image.size)
        return image.crop((left, top, left + side, top + side))

    def resize(self, image: Any, step: Json) -> Any:
        from PIL import Image

        return image.resize(tuple(step["size"]), Image.Resampling[step["filter"].upper()])

    def normalize(self, image: Any, step: Json) -> np.ndarray:
        return ((np.asarray(image) / 255 - step["mean"]) / step["std"]).transpose(2, 0, 1)

    # Tables and arrays.

    def fields(self, row: Json, step: Json) -> Json:
        if step["file"] not in self.loaded:
            lists = json.loads((self.assets / step["file"]).read_text("utf-8"))["categories"]
            self.loaded[step["file"]] = [{name: place for place, name in enumerate(names)} for names in lists]
        ids, values = [], []
        for field in step["fields"]:
            cell, feature_id, value = row[field["column"]], field["unknown_id"], 1.0
            text = unicodedata.normalize("NFC", "" if cell is None else str(cell).strip())
            if "categories" in field:
                known, slot = self.loaded[step["file"]][field["categories"]], field.get("slot", 0)
                in_text = filter(str.strip, text.split(field["separator"])) if "slot" in field else [text]
                parts = cell if isinstance(cell, list) else in_text
                names = {re.sub(r"^(-?\d+)\.0$", r"\1", unicodedata.normalize("NFC", str(p).strip())) for p in parts}
                fitting = {name if name in known else _fitting(name, known, step) for name in names}
                places = sorted(known[name] for name in fitting if name is not None)
                feature_id = field["first_id"] + places[slot] if slot < len(places) else feature_id
            elif text.lower() in step["missing"]:
                value = float("edges" in field)
            elif "edges" in field:
                feature_id = field["first_id"] + sum(edge < float(text) for edge in field["edges"])
            elif "mean" in field:
                most = step["most_deviations"]
                value = float(np.clip((float(text) - field["mean"]) / field["deviation"], -most, most))
            else:
                value = float(np.clip(float(text) / field["scale"], -1, 1))
            ids.append(feature_id)
            values.append(value)
        return {"ids": [ids], "values": [values]}

    def table_features(self, row: Json, step: Json) -> np.ndarray:
        if step["file"] not in self.loaded:
            self.loaded[step["file"]] = json.loads((self.assets / step["file"]).read_text("utf-8"))
            self.loaded[step["weights"]] = np.load(self.assets / step["weights"])[-1]
        learned, weights = self.loaded[step["file"]], self.loaded[step["weights"]]
        ranks, values, flags, scores = [], [], [], list[float]()
        for number in learned["numbers"]:
            found = _number(number["part"], [row[name] for name in number["columns"]], step["fields"]["missing"])
            knots = number["knots"]
            clamped = np.clip(number["median"] if found is None else found, knots[0], knots[-1])
            ranks += [np.interp(clamped, knots, np.linspace(0, 1, len(knots)))] if len(knots) > 2 else []
            scaled = (clamped - number["median"]) / number["scale"]
            values.append(scaled / np.sqrt(1 + scaled * scaled / 9))
            flags += [found is None] if number["may_be_missing"] else []
        ids = list(zip(step["fields"]["fields"], self.fields(row, step["fields"])["ids"][0], strict=True))
        for bag in learned["bags"]:
            keys = {key for field, key in ids if field["column"] == bag["column"]}
            keys = keys or _hashed_words(row[bag["column"]], step["word"])
            flags += [key in keys for key in bag["flagged"]]
            if bag["first_weight"] is not None:
                places = bag["first_weight"] + np.flatnonzero(np.isin(bag["keys"], list(keys)))
                scores += list(weights[places].sum(0) / np.sqrt(max(len(places), 1)))
        return np.concatenate([ranks if ranks else np.zeros(1), [*values, *flags, *scores] or [0]])

    def standardize(self, numbers: list[Any], step: Json) -> np.ndarray:
        if step["file"] not in self.loaded:
            self.loaded[step["file"]] = json.loads((self.assets / step["file"]).read_text("utf-8"))
        scaling = self.loaded[step["file"]]
        return (np.reshape(numbers, scaling["shape"]) - scaling["mean"]) / scaling["deviation"]


class Postprocessing:
    """The first step gets the graph's first output for one input, and the last one gives the answer."""

    def __init__(self, given: Any, arrays: Json) -> None:
        self.given, self.arrays = given, arrays

    def mean_of_rows(self, outputs: np.ndarray, step: Json) -> np.ndarray:
        return outputs.mean(0)

    def sigmoid(self, logits: np.ndarray, step: Json) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -logits))

    def softmax(self, logits: np.ndarray, step: Json) -> np.ndarray:
        return _softmax(logits)

    def two_classes(self, probability: np.ndarray, step: Json) -> np.ndarray:
        return np.array([1 - probability.item(), probability.item()])

    def best_label(self, probabilities: np.ndarray, step: Json) -> Json:
        probabilities = probabilities.ravel()
        by_name = dict(zip(step["names"], probabilities.tolist(), strict=True))
        return {"prediction": step["labels"][probabilities.argmax()], "probabilities": by_name}

    def labels_above(self, probabilities: np.ndarray, step: Json) -> Json:
        chosen = [step["labels"][place] for place in np.flatnonzero(probabilities > step["thresholds"])]
        return self.best_label(probabilities, step) | {"prediction": chosen}

    def best_choice(self, logits: np.ndarray, step: Json) -> Json:
        best, probabilities = int(logits.argmax()), dict(enumerate(_softmax(logits.ravel()).tolist()))
        return {"prediction": self.given["choices"][best], "choice": best, "probabilities": probabilities}

    def number(self, output: np.ndarray, step: Json) -> Json:
        return {"prediction": output.item() * step["times"] + step["plus"]}

    def amount(self, output: np.ndarray, step: Json) -> Json:
        number = output.item() * step["times"] + step["plus"]
        number = number if step["shift"] is None else np.exp(number) - step["shift"]
        return {"prediction": float(np.clip(number, -np.inf if step["least"] is None else step["least"], step["most"]))}

    def vector(self, outputs: np.ndarray, step: Json) -> Json:
        return {"prediction": outputs[0].tolist()}

    def entities(self, logits: np.ndarray, step: Json) -> Json:
        found: list[Json] = []
        open_type = None
        for row, sequence in zip(_softmax(logits), self.arrays["sequences"], strict=True):
            for at, start, end in sequence["words"]:
                place, kind = step["tags"][row[at].argmax()]
                if place in "IMEL" and kind == open_type:
                    found[-1] |= {"end": end, "score": [*found[-1]["score"], row[at].max()]}
                elif place != "O":
                    found.append({"label": kind, "start": start, "end": end, "score": [row[at].max()]})
                open_type = kind if place in "BIM" else None
        texts = [
            {"text": self.given[entity["start"] : entity["end"]], "score": np.mean(entity["score"])} for entity in found
        ]
        return {"prediction": [entity | more for entity, more in zip(found, texts, strict=True)]}

    def span(self, logits: np.ndarray, step: Json) -> Json:
        spans, nothing = [], []
        for window, mask, sequence in zip(logits, self.arrays["attention_mask"], self.arrays["sequences"], strict=True):
            starts, ends = _softmax(window[mask > 0].T)
            tokens = [(at, a, b) for at, (a, b) in enumerate(sequence["offsets"], sequence["second_at"]) if b > a]
            spans += [
                (window[first, 0] + window[last, 1], start, end, starts[first] * ends[last])
                for first, start, _ in tokens
                for last, _, end in tokens
                if 0 <= last - first < step["longest"]
            ]
            nothing.append((window[0].sum(), 0, 0, starts[0] * ends[0]))
        best = max(spans, key=lambda span: span[0], default=min(nothing))
        _, start, end, score = min(nothing) if step["may_abstain"] and min(nothing)[0] > best[0] else best
        text = self.given[1][start:end]
        start = start + len(text) - len(text.lstrip()) if text.strip() else 0
        return {"prediction": text.strip(), "start": start, "end": start + len(text.strip()), "score": score}


def _fitting(name: str, known: Json, step: Json) -> str | None:
    """The one known category that has the name's form, or else its meaning."""
    if "truths" not in step:
        return None
    words = step["truths"] | dict.fromkeys(step["missing"], "")

    def form(text: str) -> str:
        return " ".join(unicodedata.normalize("NFKC", text).casefold().split())

    def meaning(text: str) -> Any:
        is_number = re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]\d\d)?", form(text))
        return f"{Decimal(form(text)).normalize():f}" if is_number else words.get(form(text), form(text))

    short = step["short_truths"]
    short = short if all(meaning(other) in ("", "true", "false", *short) for other in known) else {}
    for key in (form, lambda text: short.get(meaning(text), meaning(text))):
        if found := [other for other in known if key(other) == key(name)]:
            return found[0] if len(found) == 1 else None
    return None


def _number(part: str, cells: list[Any], missing: list[str]) -> float | None:
    texts = ["" if cell is None else str(cell).strip() for cell in cells]
    if part == "length":
        return len(texts[0])
    if any(text.lower() in missing for text in texts):
        return None
    if part == "amount":
        return float(texts[0])
    moments = [datetime.fromisoformat(f"1970-01-01 {text}" if text[2] == ":" else text) for text in texts]
    times = [moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() for moment in moments]
    moment = moments[0]
    return {
        "time": times[0],
        "difference": times[-1] - times[0],
        "time of day": (moment - moment.replace(hour=0, minute=0, second=0, microsecond=0)).total_seconds(),
        "weekday": moment.weekday(),
        "day of month": moment.day - 1,
        "month": moment.month - 1,
        "day of year": moment.timetuple().tm_yday - 1,
    }[part]


def _hashed_words(cell: Any, pattern: str) -> set[int]:
    import regex

    words = regex.findall(pattern, unicodedata.normalize("NFKC", "" if cell is None else str(cell)).casefold())
    return {zlib.crc32(key.encode()) for key in (*words, *map(" ".join, pairwise(words)))}


def _confidence(answer: Json) -> float:
    if "probabilities" not in answer:
        return answer["score"]
    if not isinstance(answer["prediction"], list):
        return max(answer["probabilities"].values())
    chosen = [label if isinstance(label, str) else json.dumps(label) for label in answer["prediction"]]
    return min(chance if name in chosen else 1 - chance for name, chance in answer["probabilities"].items())


def _softmax(logits: np.ndarray) -> np.ndarray:
    return np.exp(logits - np.logaddexp.reduce(logits, -1, keepdims=True))


def _windows(tokens: int, room: int, step: Json, word_starts: list[int] | None = None) -> list[tuple[int, int]]:
    stride, begins = max(room - int(room * step["overlap"]), 1), [0]
    while begins[-1] + room < tokens and len(begins) != step["most"]:
        near = [start for start in word_starts or () if stride // 2 < start - begins[-1] <= stride]
        begins.append(max(near, default=begins[-1] + stride))
    return [(begin, min(begin + room, tokens)) for begin in begins]


def _words(tokens: Any) -> list[list[int]]:
    """Returns the first token, the first character and the end of each word."""
    words: dict[int, list[int]] = {}
    for at, (word, (start, end)) in enumerate(zip(tokens.word_ids, tokens.offsets, strict=True)):
        words.setdefault(word, [at, start, end])[2] = end
    return list(words.values())


def _words_by_characters(text: str, tokens: Any) -> list[list[int]]:
    def stands_alone(character: str) -> bool:
        return unicodedata.category(character)[0] in "PS" or unicodedata.name(character, "").startswith("CJK")

    words: list[list[int]] = []
    for at, (start, end) in enumerate(tokens.offsets):
        start, last = end - len(text[start:end].lstrip()), words[-1][2] if words else -1
        if start < end and (
            start < last or (start == last and not any(map(stands_alone, text[start - 1 : start + 1])))
        ):
            words[-1][2] = max(end, last)
        elif start < end:
            words.append([at, start, end])
    return words


if __name__ == "__main__":
    export = Export(Path(sys.argv[1]))
    print(json.dumps([export.predict(given) for given in json.loads(sys.argv[2])], ensure_ascii=False))
