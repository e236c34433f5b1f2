"""The commands and their flags."""

import argparse
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, NoReturn

from zoo_core.base.errors import UserError, suggest
from zoo_core.base.wrapping import wrapped
from zoo_core.config.registry import KINDS
from zoo_core.serving.limits import Limits

LIST_KINDS = [f"{kind}s" for kind in KINDS]
_RUN_HELP = "a run folder (its best checkpoint, else its last), a checkpoint folder, or a packed file"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            near = suggest(value, action.choices)
            raise UserError(f"There is no {action.dest} '{value}'.{near} Use one of: {', '.join(action.choices)}.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """A mistyped flag is named first, or the error would be that the right one is missing."""
        words = takewhile(lambda word: word != "--", args if self.prog != "zoo" else ())
        flags = [word.partition("=")[0] for word in words if re.fullmatch(r"--[\w-]+(=.*)?", word)]
        if unknown := [flag for flag in flags if flag not in self._option_string_actions]:
            names = [flag[2:] for flag in self._option_string_actions if flag.startswith("--")]
            begun = [name for name in names if name.startswith(unknown[0][2:])]
            near = suggest(begun[0] if begun else unknown[0][2:], names).replace("'", "'--", 1)
            raise UserError(f"Unknown arguments: {' '.join(unknown)}.{near} See `{self.prog} --help`.")
        return super().parse_known_args(args, namespace)


class _Formatter(argparse.HelpFormatter):
    """argparse would break a line at a hyphen, as inside a flag."""

    def _split_lines(self, text: str, width: int) -> list[str]:
        return wrapped(text, width)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        from importlib_metadata import version

        print(f"zoo {version('mindzoo')}, MindSpore {version('mindspore')}")
        parser.exit()


def new_parser() -> tuple[argparse.ArgumentParser, Mapping[str, argparse.ArgumentParser]]:
    """The main parser, and that of each command."""
    style: dict[str, Any] = {"allow_abbrev": False, "formatter_class": _Formatter}
    parser = _Parser(prog="zoo", description="Train, evaluate and use models on MindSpore.", **style)
    parser.epilog = "Start with: zoo train bert-glue"
    parser.add_argument(
        "--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="show the versions of zoo and MindSpore"
    )
    _add_common(parser, default=False)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary, add_flags in (
        ("list", "show what is installed", _list),
        ("show", "show a recipe's parts, presets and options, or describe a run", _show),
        ("train", "train a recipe", _train),
        ("tune", "search for better options within a time, and train with the best", _tune),
        ("runs", "list runs with their scores and the options that differ", _runs),
        ("audit", "list the training rows whose labels are most likely wrong", _audit),
        ("eval", "score a run", _eval),
        ("predict", "predict with a run", _predict),
        ("import", "make a run from weights that were trained elsewhere", _import),
        ("export", "write a run's model for other programs", _export),
        ("serve", "answer HTTP requests with one run or several", _serve),
        ("report", "write a page that shows one run, or several side by side", _report),
        ("new", "write a working plugin package into ./NAME", _new),
        ("check", "hold a recipe or another part to the plugin contract", _check),
        ("doctor", "show the devices, the kernels, the cache folder and any broken plugin", lambda parser: None),
        ("cache", "show what the cache holds, or clear what zoo can make again", _cache),
        ("completion", "print a script with which a shell completes zoo's commands", _completion),
    ):
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", **style)
        add_flags(command)
        _add_common(command, default=argparse.SUPPRESS)
    return parser, commands.choices


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser, commands = new_parser()
    args, rest = parser.parse_known_args(arguments or ["--help"])
    if args.command == "predict" and not any(word.startswith("--") for word in rest if word != "--"):
        args.inputs += [word for word in rest if word != "--"]  # argparse takes none that follow a flag
    elif rest:
        commands.get(args.command, parser).error(f"Unknown arguments: {' '.join(rest)}")
    if args.command is None:
        parser.error("Name a command")
    return args


def _add_common(parser: argparse.ArgumentParser, default: object) -> None:
    parser.add_argument("--json", action="store_true", default=default, help="print one JSON value on stdout")
    parser.add_argument("--debug", action="store_true", default=default, help="show tracebacks")


def _list(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", nargs="?", choices=LIST_KINDS, help="only this kind of part")
    parser.add_argument("--check", action="store_true", help="import each entry, and report those that fail")


def _show(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", metavar="RECIPE|RUN", help="one of `zoo list recipes`, or a run")
    parser.add_argument("--preset", metavar="P", help="show the options as this preset sets them")
    _add_set(parser)


def _add_training(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recipe", metavar="RECIPE", help="one of `zoo list recipes`")
    add("--data", metavar="D", help="a folder, file, archive, URL or registered name; without it, a demo runs")
    add("--preset", metavar="P", help="demo, tiny, cpu, or another that `zoo show RECIPE` lists")
    add("--config", metavar="F", help="a TOML file of options, such as a run's config.toml")
    _add_set(parser)
    add("--init-from", metavar="W", help="a run, a Hugging Face name, modelscope:NAME, a folder, a file, or `scratch`")
    add("--teacher", metavar="RUN", help="the model to distil from")
    add("--out", metavar="RUN", help="the run's folder (default: a new one under runs/)")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--epochs", type=int, metavar="N", help="passes over the data")
    length.add_argument("--steps", type=int, metavar="N", help="optimizer updates")
    add("--batch-size", type=int, metavar="N", help="examples in a micro-batch")
    add("--lr", type=float, metavar="X", help="peak learning rate")
    add("--seed", type=int, metavar="N", help="fixes start weights, order and dropout")
    add("--accumulate", type=int, metavar="N", help="micro-batches in an update")
    _add_device(parser, default=None)


def _train(parser: argparse.ArgumentParser) -> None:
    _add_training(parser)
    add = parser.add_argument
    add("--folds", type=int, metavar="K", help="score by cross-validation, and then train on all the rows")
    add("--eval-every", type=int, metavar="N", help="updates between evaluations")
    add("--save-every", type=int, metavar="N", help="updates between checkpoints")
    add("--no-eval", dest="evaluate", action="store_const", const=False, help="do not evaluate")
    add("--stop-after", type=int, metavar="N", help="save and leave at step N, without changing the schedule")
    add("--resume", action="store_true", help="continue the run in --out, or start it if there is none")
    add("--dry-run", action="store_true", help="read and check everything, say what would be trained, and stop")
    add("--workers", type=int, metavar="N", help="processes on this machine that share each update")


def _tune(parser: argparse.ArgumentParser) -> None:
    _add_training(parser)
    add = parser.add_argument
    add("--time", type=float, required=True, metavar="SECONDS", help="for all of it, with the last run")
    add("--trials", type=_positive, metavar="N", help="stop searching after so many, of which the defaults are one")
    add(
        "--search",
        action="append",
        default=[],
        type=_assignment,
        metavar="KEY=VALUES",
        help="search a,b,c or low:high, in place of what the recipe declares; may be repeated",
    )
    add("--resume", action="store_true", help="continue the tuning in --out, or start it if there is none")


def _runs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", nargs="?", default=".", help="where to look (default: here)")


def _audit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=_RUN_HELP)
    parser.add_argument("--out", metavar="F", help="write JSON lines here, or a .csv, .tsv, .xlsx or .parquet table")
    _add_device(parser, default="cpu")


def _cache(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="keep only downloads, and what exists nowhere else")


def _completion(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish", "tcsh"), help="the shell that reads it")
    parser.epilog = 'For bash, put this line into ~/.bashrc: eval "$(zoo completion bash)"'


def _eval(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=_RUN_HELP)
    parser.add_argument("--data", metavar="D", help="what to score on (default: what the run was scored on)")
    _add_inference(parser)


def _predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=_RUN_HELP)
    parser.add_argument(
        "inputs", metavar="INPUT", nargs="*", default=[], help="a text (join a pair with ' [SEP] '), or an image's path"
    )
    parser.add_argument("--data", metavar="D", help="a file to predict on, or a folder (its test split)")
    parser.add_argument(
        "--out",
        metavar="F",
        help="write JSON lines here, or a .csv, .tsv, .xlsx or .parquet table, or .npy or .hdf5 arrays",
    )
    parser.add_argument("--keep", default="", metavar="COLUMN,...", help="columns of --data to repeat, or `all`")
    parser.add_argument("--top-k", type=_positive, metavar="K", help="give only the K likeliest labels, in order")
    parser.add_argument("--explain", action="store_true", help="weigh the words, columns or regions of each input")
    parser.add_argument("--embed", action="store_true", help="give the vector that the model's head reads")
    parser.add_argument(
        "--submission", metavar="LEADERBOARD", help="write the file that a leaderboard of this data takes"
    )
    _add_force(parser)
    _add_inference(parser)


def _import(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", metavar="RECIPE", help="one of `zoo list recipes`")
    parser.add_argument("weights", metavar="WEIGHTS", help="a Hugging Face name, modelscope:NAME, a folder or a file")
    parser.add_argument("--out", metavar="RUN", required=True, help="the new run's folder")
    parser.add_argument("--data", metavar="D", help="data that tells the task and the labels, and is scored by default")
    _add_set(parser)


def _export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=_RUN_HELP)
    parser.add_argument(
        "--format",
        required=True,
        help="zoo, mindir, onnx, air, ckpt, or one of the recipe's own, such as huggingface, peft or gguf",
    )
    parser.add_argument("--out", metavar="F", required=True, help="the file to write; F.json describes it")
    parser.add_argument("--batch-size", type=int, metavar="N", help="fix a graph's batch size (default: free)")
    parser.add_argument(
        "--length", type=int, metavar="N", help="fix the tokens or steps that a graph takes (default: free)"
    )
    parser.add_argument(
        "--precision",
        default="",
        metavar="P",
        help="for onnx: float32 (default), bfloat16 or int8; for gguf: float16 (default), q8_0 or float32",
    )
    _add_force(parser)
    _add_average(parser)
    _add_set(parser)
    _add_device(parser, default="cpu")


def _serve(parser: argparse.ArgumentParser) -> None:
    add, usual = parser.add_argument, Limits()
    add("runs", metavar="RUN", nargs="+", help=f"{_RUN_HELP}; NAME=RUN gives it another name")
    add("--host", default="127.0.0.1", metavar="H", help="the address to listen on (default: 127.0.0.1)")
    add("--port", type=int, default=8000, metavar="N", help="default: 8000; 0 takes any that is free")
    add(
        "--guarded-elsewhere",
        action="store_true",
        help="a proxy or a firewall decides who gets through: serve on any address and under any name with no key",
    )
    for name, meaning in (
        ("body", "bytes in a request"),
        ("rows", "inputs in a request"),
        ("values", "numbers, strings and keys in a request"),
        ("text", "characters in a text"),
        ("pixels", "pixels in an image"),
        ("queue", "rows that wait, past which a request gets 429"),
        ("answers", "answers that a model writes side by side"),
        ("idle", "seconds for which a connection may be idle, half-sent or unread"),
    ):
        most = getattr(usual, name)
        add(f"--max-{name}", type=_positive, default=most, metavar="N", help=f"{meaning} (default: {most:,})")
    _add_inference(parser)
    parser.epilog = "If the variable ZOO_API_KEY is set, clients must send that key. Any address but loopback needs it."


def _report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", metavar="RUN", nargs="+", help=_RUN_HELP)
    parser.add_argument("--out", metavar="F", default="report.html", help="default: report.html")


def _new(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="of the package and of its recipe, such as my-model")
    parser.add_argument(
        "--kind", choices=("text", "image", "table"), default="table", help="what its network reads (default: table)"
    )


def _check(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "recipe", metavar="NAME", help="a recipe, schedule, callback, metric, adapter, format or kernel"
    )
    kinds = ("recipe", "schedule", "callback", "metric", "adapter", "format", "kernel")
    parser.add_argument("--kind", choices=kinds, help="which of those it is, if several have that name")
    _add_set(parser)


def _add_inference(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--batch-size", type=int, metavar="N", help="examples in a batch; it changes no result")
    parser.add_argument(
        "--precision",
        choices=("float32", "bfloat16", "int8"),
        help="of the matrix products (default: float32, or that of a packed file)",
    )
    _add_average(parser)
    _add_set(parser)
    _add_device(parser, default="cpu")


def _add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace files beside --out that zoo did not write")


def _add_average(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--average", type=int, default=1, metavar="K", help="use the mean of the last K checkpoints")


def _add_device(parser: argparse.ArgumentParser, default: str | None) -> None:
    parser.add_argument("--device", default=default, metavar="cpu|gpu|ascend", help="perhaps with an id, as in gpu:1")
    parser.add_argument("--threads", type=_positive, metavar="N", help="the most that compute (default: one a core)")


def _add_set(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        dest="options",
        action="append",
        default=[],
        type=_assignment,
        metavar="KEY=VALUE",
        help="set any option of `zoo show RECIPE`; may be repeated",
    )


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' should be a whole number above 0")
    return int(text)


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (equals and key.strip()):
        raise argparse.ArgumentTypeError(f"'{text}' should look like model.dropout=0.1")
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
    return key.strip(), value[1:-1] if quoted else value
