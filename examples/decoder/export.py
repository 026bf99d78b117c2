"""Exports a language model's step, with its cache, to ONNX: export.py FOLDER [MODEL]

It needs torch, transformers and onnxscript, and not loopcast.
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache


class Step(torch.nn.Module):
    """From new tokens and the cache, to the last token's logits and the longer cache."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(input_ids, past_key_values=cache, logits_to_keep=1).logits
        return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))


def main(folder: str, name: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    config = model.config
    AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    parts = [f"{part}_{n}" for n in range(config.num_hidden_layers) for part in ("key", "value")]
    past = [torch.zeros(1, config.num_key_value_heads, 5, config.head_dim) for _ in parts]
    length, past_length = torch.export.Dim("length"), torch.export.Dim("past_length")
    torch.onnx.export(
        Step(model),
        (torch.ones(1, 3, dtype=torch.int64), *past),
        Path(folder, "model.onnx"),
        input_names=["input_ids", *(f"past_{each}" for each in parts)],
        output_names=["logits", *(f"present_{each}" for each in parts)],
        dynamic_shapes=({1: length}, tuple({2: past_length} for _ in parts)),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
