"""Exports DINOv2-small for 224 x 224 images: dinov2_export.py FILE.onnx

It runs in an environment of its own, with torch, transformers and onnx.
"""

import sys

import torch
import transformers


class Features(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        name = "facebook/dinov2-small"
        self.model = transformers.AutoModel.from_pretrained(name, attn_implementation="eager")

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.model(image)[0]


if __name__ == "__main__":
    options = {"input_names": ["image"], "dynamo": False, "opset_version": 17}
    torch.onnx.export(Features().eval(), (torch.randn(1, 3, 224, 224),), sys.argv[1], **options)
