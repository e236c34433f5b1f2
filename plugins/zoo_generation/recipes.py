"""`chat` for decoders, and `text-to-text` for encoder-decoders."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

from annotated_types import Ge, Le

from zoo_core import (
    Dataset,
    Model,
    Phase,
    Recipe,
    Setup,
    Splits,
    UserError,
    WeightFormat,
    Weights,
    evenly_spaced,
    load_weights,
    say,
)
from zoo_datasets import Conversations
from zoo_generation import generation_config, proposals, samples
from zoo_generation.data_checks import check_training_data
from zoo_generation.exporting.gguf_file import GgufFile
from zoo_generation.exporting.huggingface import HuggingFaceFolder, exported_options
from zoo_generation.exporting.peft import PeftAdapter
from zoo_generation.loss import AnswerLoss
from zoo_generation.memory import refuse_if_too_large
from zoo_generation.task import TextGeneration
from zoo_generation.text_decoding import TextDecoding
from zoo_generation.tokenizer.tokenizer import GenerativeTokenizer
from zoo_models import DecoderModel, EncoderDecoderModel
from zoo_text import lengthen_for_few_rows

_EXAMPLES_FOR_TOKENIZER, _FEWEST_UPDATES = 200_000, 100
_FOLLOWED = ("recipe.prefix", "recipe.system", "data.max_length")
_SMOL_LM, _FLAN_T5 = "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"
_KNOWN_WEIGHTS = {
    _SMOL_LM: {"model.layers": 30, "model.hidden": 576, "model.heads": 9, "model.ffn": 1536},
    _FLAN_T5: {"model.layers": 8, "model.hidden": 512, "model.heads": 6, "model.ffn": 1024},
}

_TRAINING = {
    "data.name": "conversations",
    "optimizer.name": "adamw",
    "schedule.name": "polynomial",
    "schedule.warmup": 0.1,
    "wrap_cells.clip-global-norm": True,
    "train.batch_size": 8,
    "train.eval_batch_size": 256,
}
_FROM_SCRATCH = {
    "train.init_from": "scratch",
    "train.lora": 0,
    "train.batch_size": 16,
    "train.eval_every": 0,
    "model.vocab_size": 400,
    "model.positions": 256,
    "model.heads": 2,
    "model.dropout": 0.0,
}
_DEMO = _FROM_SCRATCH | {
    "model.layers": 2,
    "model.hidden": 64,
    "model.heads": 4,
    "model.ffn": 128,
    "train.steps": 400,
    "train.lr": 8e-3,
}
_TINY = _FROM_SCRATCH | {
    "model.layers": 1,
    "model.hidden": 32,
    "model.ffn": 64,
    "train.steps": 40,
    "train.lr": 1e-2,
    "recipe.max_tokens": 10,
}


class GenerativeRecipe(Recipe, TextDecoding):
    """The base of a recipe that teaches a generative model the answers of conversations."""

    data_kind: ClassVar[type[Dataset]] = Conversations
    loss: ClassVar[str] = "cross-entropy of each token of the answers"
    known_weights = _KNOWN_WEIGHTS
    real_data: ClassVar[str] = "YOUR_FILE_OF_INPUTS_AND_ANSWERS"
    metric_names: ClassVar[Sequence[str]] = ("loss", "perplexity", "exact_match", "rouge_l", "bleu")
    """The first picks the best checkpoint."""
    weight_formats: ClassVar[Mapping[str, WeightFormat]] = {
        "huggingface": HuggingFaceFolder(),
        "peft": PeftAdapter(),
        "gguf": GgufFile(),
    }

    prefix: str = ""
    """Text that goes before each input, such as `summarize: `."""
    system: str = ""
    """The system message of each conversation that has none."""
    cut_answers: bool = False
    """Learn only the start of an answer that does not fit in data.max_length. Otherwise such an answer is an error."""
    max_unspellable: Annotated[float, Ge(0), Le(1)] = 0.01
    """The largest share of training answers with a character that the model has no token for. More is an error."""
    max_unknown: Annotated[float, Ge(0), Le(1)] = 0.25
    """The largest share of unknown tokens in the training inputs. More is an error."""
    micro_batch_tokens: Annotated[int, Ge(1)] = 1024
    """A batch with more tokens than about this many is computed in parts. It bounds the memory, not the result."""

    def prepare(self, setup: Setup, data: Splits | None) -> None:
        if setup.start is None:
            assert data is not None
            setup.prefer_recipe_sizes()
            tokenizer = self._learn_tokenizer(setup, data)
        else:
            tokenizer = self._follow(setup, setup.start)
        refuse_if_too_large(setup)
        proposals.fit_max_length(setup)
        if isinstance(setup.config.model, DecoderModel):
            proposals.choose_raw(setup, tokenizer)
        if data is not None and not setup.importing:
            check_training_data(setup, data.train, tokenizer)
            lengthen_for_few_rows(setup, data, _FEWEST_UPDATES)
            proposals.fit_max_tokens(setup, data, tokenizer)
            proposals.bound_scoring(setup, data)

    def _learn_tokenizer(self, setup: Setup, data: Splits) -> GenerativeTokenizer:
        examples = evenly_spaced(data.train, _EXAMPLES_FOR_TOKENIZER)
        texts = (text for each in examples for text in (*(turn.content for turn in each.turns), each.answer))
        size, chat = setup.config.value("model.vocab_size"), isinstance(setup.config.model, DecoderModel)
        tokenizer = GenerativeTokenizer.learn(texts, size, setup.assets, chat=chat)
        propose = setup.settle if tokenizer.size > size else setup.prefer
        propose({"model.vocab_size": tokenizer.size}, "the learned tokenizer")
        say(f"The vocabulary has {tokenizer.size:,} tokens.")
        return tokenizer

    def _follow(self, setup: Setup, start: Weights) -> GenerativeTokenizer:
        if start.options is None:
            setup.follow_foreign(start)
            setup.prefer(exported_options(start), start.name)
        else:
            self._follow_run(setup, start, start.options)
        generation_config.follow(setup)
        return GenerativeTokenizer.store(start, setup.assets, exact_answers=not setup.importing)

    def _follow_run(self, setup: Setup, start: Weights, options: Mapping[str, Any]) -> None:
        kind = Model.named(options["model.name"])
        if not issubclass(kind, self.model_kind):
            raise UserError(
                f"{start.name} is a run of {options['recipe.name']}, whose model {setup.config.name} cannot train. "
                "Use that recipe, or give other weights."
            )
        of_model = {key: value for key, value in options.items() if key.startswith("model.")}
        left_open = {key for key in of_model if key.removeprefix("model.") in kind.training_options}
        setup.settle({key: value for key, value in of_model.items() if key not in left_open}, start.name)
        setup.prefer({key: options[key] for key in (*left_open, *_FOLLOWED) if key in options}, start.name)

    def task(self, setup: Setup) -> TextGeneration:
        return TextGeneration(setup, self.metric_names)

    def phases(self, setup: Setup, task: TextGeneration) -> Sequence[Phase]:
        return [Phase(AnswerLoss(task.network))]

    def start(self, setup: Setup, task: TextGeneration) -> None:
        if start := setup.start:
            tensors = start.tensors if start.options else setup.adapter(start).to_ours(start, setup.config.model)
            load_weights(task.network, tensors, start.name)


class Chat(GenerativeRecipe):
    """Fine-tune a decoder, such as SmolLM2, Qwen or GPT-2, on conversations, on pairs of texts or on plain text."""

    model_kind: ClassVar[type[Model]] = DecoderModel
    defaults: ClassVar[Mapping[str, Any]] = _TRAINING | {
        "model.name": "llama",
        "train.init_from": _SMOL_LM,
        "train.lora": 16,
        "train.lr": 1e-3,
        "train.epochs": 2,
        "data.max_length": 2048,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "demo": _DEMO,
        "tiny": _TINY,
        "cpu": {"train.budget": 800_000},
    }

    def write_sample(self, folder: Path) -> None:
        samples.write_messages(folder)


class TextToText(GenerativeRecipe):
    """Fine-tune an encoder-decoder, such as T5, BART or Marian, to turn one text into another."""

    model_kind: ClassVar[type[Model]] = EncoderDecoderModel
    metric_names: ClassVar[Sequence[str]] = ("rouge_l", "exact_match", "bleu", "loss", "perplexity")
    defaults: ClassVar[Mapping[str, Any]] = _TRAINING | {
        "model.name": "t5",
        "train.init_from": _FLAN_T5,
        "train.lr": 1e-3,
        "train.epochs": 4,
        "data.max_length": 1024,
    }
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "demo": _DEMO,
        "tiny": _TINY,
        "cpu": {"train.budget": 1_700_000},
    }

    def write_sample(self, folder: Path) -> None:
        samples.write_table(folder)
