"""PyTorch's export of FOLDER/hf, after ONNX Runtime's transformer optimiser, and that quantised: to_onnx.py FOLDER."""

import sys
from pathlib import Path

import onnx
import torch
import transformers
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers import optimizer

INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


class Logits(torch.nn.Module):
    """Its mask has the classic form, which is the one that the optimiser's fusion of attention looks for."""

    def __init__(self, model: transformers.BertForSequenceClassification) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> torch.Tensor:
        bert, hidden_keys = self.model.bert, (1.0 - mask.unsqueeze(1).unsqueeze(2).float()) * -10000.0
        hidden = bert.embeddings(input_ids=ids, token_type_ids=types)
        for layer in bert.encoder.layer:
            attention = layer.attention.self
            by_head = (hidden.size(0), hidden.size(1), attention.num_attention_heads, attention.attention_head_size)
            query, key, value = (
                dense(hidden).view(by_head) for dense in (attention.query, attention.key, attention.value)
            )
            scores = query.permute(0, 2, 1, 3) @ key.permute(0, 2, 3, 1) / attention.attention_head_size**0.5
            mixed = ((scores + hidden_keys).softmax(-1) @ value.permute(0, 2, 1, 3)).permute(0, 2, 1, 3)
            hidden = layer.attention.output(
                mixed.reshape(mixed.size(0), mixed.size(1), attention.all_head_size), hidden
            )
            hidden = layer.output(layer.intermediate(hidden), hidden)
        return self.model.classifier(bert.pooler(hidden))


def export_text_model(folder: Path) -> None:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder / "hf").eval()
    example = torch.arange(16).view(2, 8), torch.ones(2, 8, dtype=torch.long), torch.zeros(2, 8, dtype=torch.long)
    torch.testing.assert_close(Logits(model)(*example), model(*example).logits, atol=1e-4, rtol=0)
    axes = {name: {0: "batch", 1: "length"} for name in INPUTS}
    plain = str(folder / "plain.onnx")
    torch.onnx.export(
        Logits(model).eval(), example, plain, input_names=INPUTS, dynamic_axes=axes, opset_version=17, dynamo=False
    )
    optimised = optimizer.optimize_model(plain, "bert", model.config.num_attention_heads, model.config.hidden_size)
    fusions = optimised.get_fused_operator_statistics()
    if fusions["Attention"] != model.config.num_hidden_layers:
        raise SystemExit(f"The peer would be slower than it can be, since its attention was not fused: {fusions}")
    optimised.save_model_to_file(str(folder / "float32.onnx"))


@torch.no_grad()
def export_image_model(folder: Path) -> None:
    """Its positions are resized beforehand. The optimiser's fused attention does not make this model faster."""
    model = transformers.AutoModelForImageClassification.from_pretrained(folder / "hf").eval()
    example, embeddings = torch.randn(2, 3, 224, 224), model.dinov2.embeddings
    positions = embeddings.interpolate_pos_encoding(embeddings(example), 224, 224)
    embeddings.interpolate_pos_encoding = lambda *_: positions
    inputs = {"input_names": ["images"], "dynamic_axes": {"images": {0: "batch"}}}
    torch.onnx.export(model, (example,), str(folder / "float32.onnx"), **inputs, opset_version=17, dynamo=False)


def main() -> None:
    folder = Path(sys.argv[1])
    (export_image_model if (folder / "hf/preprocessor_config.json").exists() else export_text_model)(folder)
    products = ["MatMul"] if (folder / "hf/preprocessor_config.json").exists() else None  # its ConvInteger is slow
    types = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(folder / "float32.onnx", folder / "int8.onnx", products, extra_options=types)


if __name__ == "__main__":
    main()
