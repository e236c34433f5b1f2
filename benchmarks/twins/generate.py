"""Times transformers' beam search on a twin of a trained Transformer: generate.py INPUTS.

M2M100 is the same network: norms before each part, sinusoids, and one scaled table. The twin gets the run's weights,
and sources that are tokenised already and sorted by length.
"""

import json
import sys
import time
from pathlib import Path

import sentencepiece
import torch
import transformers
from safetensors.torch import load_file

NAMES = {
    "memory_attention.": "encoder_attn.",
    "memory_norm": "encoder_attn_layer_norm",
    "attention_norm": "self_attn_layer_norm",
    "attention.": "self_attn.",
    "ffn_norm": "final_layer_norm",
    "expand": "fc1",
    "contract": "fc2",
    "coder.norm": "coder.layer_norm",
    "query": "q_proj",
    "key": "k_proj",
    "value": "v_proj",
    "output": "out_proj",
    "words": "shared",
}


def twin(about: dict, pieces: sentencepiece.SentencePieceProcessor) -> transformers.PreTrainedModel:
    sizes = {"layers": about["layers"], "attention_heads": about["heads"], "ffn_dim": about["ffn"], "layerdrop": 0}
    config = transformers.M2M100Config(
        vocab_size=len(pieces),
        d_model=about["hidden"],
        activation_function="relu",
        scale_embedding=True,
        bos_token_id=about["start"],
        decoder_start_token_id=about["start"],
        eos_token_id=about["end"],
        pad_token_id=about["banned"][0],
        **{f"{side}_{n}": v for side in ("encoder", "decoder") for n, v in sizes.items()},
    )
    model = transformers.M2M100ForConditionalGeneration(config).eval()
    weights = dict(model.model.named_parameters())
    for name, values in load_file(about["weights"]).items():
        for ours, theirs in NAMES.items():
            name = name.replace(ours, theirs)
        weights.pop(name).data.copy_(values)
    assert all(name.endswith("_proj.bias") and not weight.any() for name, weight in weights.items()), list(weights)
    for side in (model.model.encoder, model.model.decoder):  # it counts positions from after the id of padding
        side.embed_positions.weights = side.embed_positions.get_embedding(1024, about["hidden"]).roll(
            config.pad_token_id + 1, 0
        )
    return model


def main() -> None:
    about = json.loads(Path(sys.argv[1]).read_text())
    pieces = sentencepiece.SentencePieceProcessor(about["pieces"])
    model, pad = twin(about, pieces), about["banned"][0]
    sources = sorted(([*pieces.encode(text), about["end"]] for text in about["sources"]), key=len)
    order = sorted(range(len(sources)), key=lambda row: len(pieces.encode(about["sources"][row])))

    def translate(rows: list[list[int]]) -> list[str]:
        ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, pad)
        outputs = model.generate(
            ids, attention_mask=ids != pad, num_beams=about["beam"], max_new_tokens=80, suppress_tokens=about["banned"]
        )
        return [pieces.decode([token for token in row if token not in about["banned"]]) for row in outputs.tolist()]

    translate(sources[:32])
    began = time.perf_counter()
    texts = [text for first in range(0, len(sources), 32) for text in translate(sources[first : first + 32])]
    seconds = time.perf_counter() - began
    print(json.dumps({"seconds": seconds, "texts": [text for _, text in sorted(zip(order, texts, strict=True))]}))


if __name__ == "__main__":
    main()
