"""Times generating text in zoo and in a peer in turn, and prints the tables of docs/performance.md.

python benchmarks/generation.py ../shared/data FOLDER --peer-python PYTHON [WORK...]

PYTHON has llama-cpp-python, ctranslate2, transformers and torch. FOLDER keeps the models. A peer has two ways to run,
and the faster counts. `clients` compares zoo's server with itself, and a `perplexity` int8 with float32.
"""

import argparse
import asyncio
import gzip
import json
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sacrebleu
import uvloop
from measuring import cpu_model, run_measured, spread
from serving import Client
from tokenizers import Tokenizer

import zoo_core
from zoo_core.base.machine import core_quota
from zoo_core.ops import building

HERE = Path(__file__).parent
ZOO = [sys.executable, "-m", "zoo_core"]
DECODERS = {"135m": "HuggingFaceTB/SmolLM2-135M-Instruct", "360m": "HuggingFaceTB/SmolLM2-360M-Instruct"}
T5, PREFIX = "google-t5/t5-small", "translate English to German: "
GGUF = {"int8": "q8_0", "float32": "float32"}
PROMPT, ANSWER, SENTENCES, CLIENTS = 512, 128, 320, 8
WORKS = (*DECODERS, "clients", "t5", *(f"perplexity-{size}" for size in DECODERS))
Figures = dict[str, Any]


def lines_of(file: Path) -> list[str]:
    return gzip.decompress(file.read_bytes()).decode().splitlines()


def compared(rounds: Sequence[Sequence[Figures]], name: str) -> tuple[str, float, float]:
    """Each round has our figures and then those of the peer's ways. Returns the ratio, our speed and the peer's."""
    pairs = [(ours[name], max(way[name] for way in theirs)) for ours, *theirs in rounds]
    return spread([ours / theirs for ours, theirs in pairs]), *map(statistics.median, zip(*pairs, strict=True))


class Bench:
    def __init__(self, data: Path, folder: Path, peer_python: str, rounds: int) -> None:
        self.data, self.folder, self.peer_python, self.rounds = data, folder, peer_python, range(rounds)
        folder.mkdir(parents=True, exist_ok=True)

    def made(self, name: str, *command: str) -> str:
        """Returns a file in the folder. If it is not there, the command makes it, and gets its path last."""
        if not (self.folder / name).exists():
            run_measured([*command, str(self.folder / name)])
        return str(self.folder / name)

    def decoder(self, size: str) -> str:
        return self.made(size, *ZOO, "import", "chat", DECODERS[size], "--out")

    def limits(self) -> dict[str, float]:
        sources = map(str, [HERE / "limits.c", building._HEADERS / "threads.c"])
        program = self.made(
            "limits", "cc", building._NATIVE, *building._FLAGS, f"-I{building._HEADERS}", *sources, "-lm", "-o"
        )
        return json.loads(run_measured([program, str(core_quota())]).stdout)

    def prompts(self, run: str, count: int, tokens: int, first: int = 0) -> list[str]:
        """Returns the starts of different paragraphs of WikiText-2."""
        tokenizer = Tokenizer.from_file(str(next(Path(run, "assets").rglob("tokenizer.json"))))
        paragraphs = [line for line in lines_of(self.data / "wikitext-2/wiki.valid.tokens.gz") if len(line) > 400]
        texts = ("".join(paragraphs[8 * number :][:8]) for number in range(first, first + count))
        return [tokenizer.decode(tokenizer.encode(text).ids[:tokens]) for text in texts]

    def timed(self, side: str, model: str, precision: str, inputs: Figures) -> Figures:
        (file := self.folder / "inputs.json").write_text(json.dumps(inputs))
        python = sys.executable if side == "zoo" else self.peer_python
        command = [python, str(HERE / "twins/time_generation.py"), side, model, precision, str(file)]
        return json.loads(run_measured(command).stdout)

    def against_llama_cpp(self, size: str) -> None:
        run, limits = self.decoder(size), self.limits()
        inputs = {"warm_up": self.prompts(run, 2, 40), "short": self.prompts(run, 3, 8, 10), "tokens": ANSWER}
        inputs["long"] = self.prompts(run, 3, PROMPT, 20)
        weights = dict(zoo_core.load(run).network.parameters_and_names())
        in_all = sum(weight.size for weight in weights.values())
        in_layers = in_all - weights["words.weight"].size
        print(
            f"\n{DECODERS[size]}. The machine reads {limits['memory']:.1f} GB, and makes {limits['float32']:.0f} G "
            f"operations in float32 and {limits['int8']:.0f} G in int8, a second.\n\n"
            f"| Work | Precision | Ratio (range) | Tokens a second | Share of the limit | MB |\n{'| --- ' * 6}|"
        )
        for precision, stored in GGUF.items():
            export = [*ZOO, "export", run, "--format", "gguf", "--precision", stored, "--out"]
            file = self.made(f"{size}-{stored}.gguf", *export)
            sides = {"zoo": run, "llama.cpp": file, "llama.cpp-flash": file}
            rounds = [[self.timed(*side, precision, inputs) for side in sides.items()] for _ in self.rounds]
            most = {
                "writing": limits["memory"] * 1e9 / in_all / (1 if precision == "int8" else 4),
                "reading": limits[precision] * 1e9 / (2 * in_layers),
            }
            for work, limit in most.items():
                ratio, ours, theirs = compared(rounds, work)
                cells = [work, precision, ratio, f"{ours:,.0f} / {theirs:,.0f}"]
                cells += [
                    f"{ours / limit:.0%} / {theirs / limit:.0%}",
                    "{:,.0f} / {:,.0f}".format(*compared(rounds, "mb")[1:]),
                ]
                print(f"| {' | '.join(cells)} |", flush=True)

    def against_ctranslate2(self) -> None:
        run = self.made("t5", *ZOO, "import", "text-to-text", T5, "--set", f"recipe.prefix={PREFIX}", "--out")
        converter = [self.peer_python, "-m", "ctranslate2.converters.transformers", "--model", T5]
        theirs = self.made("t5-ctranslate2", *converter, "--copy_files", "tokenizer.json", "--output_dir")
        sources, references = (lines_of(self.data / f"newstest/newstest2014.{side}.gz") for side in ("en", "de"))
        inputs = {"sources": sources[:SENTENCES], "prefix": PREFIX}
        sides = {"zoo": run, "ctranslate2": theirs, "ctranslate2-workers": theirs}
        print(f"\n{T5}\n\n| Precision | Ratio (range) | Sentences a second | BLEU |\n{'| --- ' * 4}|")
        for precision in ("int8", "float32"):
            rounds = [[self.timed(*side, precision, inputs) for side in sides.items()] for _ in self.rounds]
            bleu = [sacrebleu.corpus_bleu(side["texts"], [references[:SENTENCES]]).score for side in rounds[0]]
            cells = [precision, "{} | {:.1f} / {:.1f}".format(*compared(rounds, "translating"))]
            print(f"| {' | '.join(cells)} | {bleu[0]:.2f} / {bleu[1]:.2f} |", flush=True)

    def clients(self) -> None:
        run = self.decoder("135m")
        prompts = iter(self.prompts(run, (CLIENTS + 1) * (len(self.rounds) + 1), 8))
        command = [*ZOO, "serve", run, "--precision", "int8", "--set", f"recipe.min_tokens={ANSWER}", "--port", "0"]
        with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE) as server:
            try:
                port = int(json.loads(server.stdout.readline())["url"].rpartition(":")[2])
                rounds = [
                    [uvloop.run(tokens_a_second(port, [next(prompts) for _ in range(count)])) for count in (CLIENTS, 1)]
                    for _ in range(len(self.rounds) + 1)
                ][1:]
            finally:
                server.send_signal(signal.SIGTERM)
        together, alone = map(statistics.median, zip(*rounds, strict=True))
        print(f"\n{CLIENTS} clients get {together:.0f} tokens a second, and one gets {alone:.0f}: ", end="")
        print(spread([many / one for many, one in rounds]), flush=True)

    def perplexity(self, size: str, characters: int | None) -> None:
        text = self.folder / "wiki.test.txt"
        text.write_text("\n".join(lines_of(self.data / "wikitext-2/wiki.test.tokens.gz"))[:characters])
        exact, in_int8 = (
            zoo_core.load(self.decoder(size), precision=each).evaluate(text).metrics["perplexity"]
            for each in ("float32", "int8")
        )
        print(f"\n{DECODERS[size]}: perplexity {exact:.3f}, and {in_int8:.3f} in int8 ({in_int8 / exact - 1:+.2%})")


async def tokens_a_second(port: int, prompts: Sequence[str]) -> float:
    """Each prompt has a client, which reads its answer as a stream."""

    async def read(prompt: str) -> None:
        client, body = Client(port), {"prompt": prompt, "max_tokens": ANSWER, "temperature": 0.8, "top_p": 0.95}
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        await client.send(json.dumps(body).encode(), path="/v1/completions")
        assert f'"completion_tokens":{ANSWER}'.encode() in await client.read_until(b"data: [DONE]")
        client.drop()

    began = time.perf_counter()
    await asyncio.wait_for(asyncio.gather(*map(read, prompts)), 120)
    return len(prompts) * ANSWER / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("folder", type=Path)
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"some of {', '.join(WORKS)}; all by default")
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--characters", type=int, help="of WikiText-2's test text, for `perplexity`; all by default")
    args = parser.parse_intermixed_args()

    bench, works = Bench(args.data, args.folder, args.peer_python, args.rounds), args.works or WORKS
    print(f"{cpu_model()}. Pairs are ours / theirs.")
    for size in (size for size in DECODERS if size in works):
        bench.against_llama_cpp(size)
    if "clients" in works:
        bench.clients()
    if "t5" in works:
        bench.against_ctranslate2()
    for size in (size for size in DECODERS if f"perplexity-{size}" in works):
        bench.perplexity(size, args.characters)


if __name__ == "__main__":
    main()
