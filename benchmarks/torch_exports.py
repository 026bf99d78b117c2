"""Exports the architectures of architectures.py: torch_exports.py FOLDER

It runs in an environment of its own, with torch, torchvision, transformers and onnxscript. All
weights are random. A model gives NAME.npz with its inputs, and NAME-EXPORTER.onnx or .failed.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import torchvision
import transformers
from torch import nn
from torch.nn import functional


class Call(nn.Module):
    """`forward(module, *inputs)` picks the tensors that go in and out."""

    def __init__(self, module, forward):
        super().__init__()
        self.module, self._forward = module, forward

    def forward(self, *inputs):
        return self._forward(self.module, *inputs)


def image(side):
    return (torch.randn(1, 3, side, side),)


def resnet18():
    return torchvision.models.resnet18(), image(64)


def shufflenet_v2():
    return torchvision.models.ShuffleNetV2([2, 2, 2], [24, 48, 96, 192, 256]), image(64)


def convnext():
    block = torchvision.models.convnext.CNBlockConfig
    return torchvision.models.ConvNeXt(
        [block(32, 64, 1), block(64, None, 2)], layer_scale=0.5
    ), image(64)


def yolos_detector():
    config = transformers.YolosConfig(**_SMALL, image_size=[64, 96], num_detection_tokens=10)
    return Call(transformers.YolosForObjectDetection(config), lambda m, x: m(x)[:2]), image(80)


def retinanet_detector():
    """Up to its boxes' offsets and scores."""
    detection = torchvision.models.detection
    backbone = detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, returned_layers=[3, 4]
    )
    head = detection.retinanet.RetinaNetHead(256, 3, 5, norm_layer=lambda n: nn.GroupNorm(32, n))
    model = Call(
        nn.ModuleList([backbone, head]), lambda m, x: (*m[1]([*m[0](x).values()]).values(),)
    )
    return model, image(80)


def unet():
    def block(inputs, outputs):
        return nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="reflect"),
            nn.InstanceNorm2d(outputs, affine=True),
            nn.LeakyReLU(),
        )

    def forward(m, x):
        top = m[0](x)
        middle = m[1](functional.max_pool2d(top, 2, ceil_mode=True))
        low = m[3](m[2](functional.avg_pool2d(middle, 2)))
        up = functional.interpolate(
            m[4](torch.cat([middle, low], 1)), size=top.shape[2:], mode="bilinear"
        )
        return m[5](torch.cat([top, up], 1))

    parts = (
        block(3, 16),
        block(16, 32),
        block(32, 64),
        nn.ConvTranspose2d(64, 32, 4, 2, 1),
        block(64, 16),
    )
    return Call(nn.ModuleList([*parts, nn.Conv2d(32, 2, 1)]), forward), image(47)


_SMALL = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 128,
}


def vit():
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**_SMALL, image_size=64))
    return Call(model, lambda m, x: m(x).logits), image(64)


def swin():
    return torchvision.models.SwinTransformer(
        [4, 4], 32, [2, 1], [2, 4], [4, 4], num_classes=10
    ), image(56)


def bert():
    model = transformers.BertModel(transformers.BertConfig(**_SMALL, vocab_size=500))
    inputs = torch.randint(500, (2, 12)), (torch.arange(12) < torch.tensor([[12], [7]])).long()
    return Call(model, lambda m, ids, mask: m(ids, mask)[:2]), inputs


def whisper_encoder():
    config = transformers.WhisperConfig(
        d_model=64,
        encoder_layers=2,
        encoder_attention_heads=4,
        encoder_ffn_dim=128,
        max_source_positions=50,
    )
    encoder = transformers.models.whisper.modeling_whisper.WhisperEncoder(config)
    return Call(encoder, lambda m, x: m(x)[0]), (torch.randn(1, 80, 100),)


def wav2vec2():
    config = transformers.Wav2Vec2Config(
        **_SMALL,
        conv_dim=[32] * 3,
        conv_stride=[5, 2, 2],
        conv_kernel=[10, 3, 3],
        num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=4,
    )
    return Call(transformers.Wav2Vec2Model(config), lambda m, x: m(x)[0]), (torch.randn(1, 800),)


def lstm_tagger():
    parts = (
        nn.Embedding(300, 32),
        nn.LSTM(32, 48, 2, batch_first=True, bidirectional=True),
        nn.Linear(96, 9),
    )
    model = Call(nn.ModuleList(parts), lambda m, x: m[2](m[1](m[0](x))[0]).log_softmax(-1))
    return model, (torch.randint(300, (2, 21)),)


def llama_step():
    """One token, with a cache of seven."""
    config = transformers.LlamaConfig(**_SMALL, num_key_value_heads=2, vocab_size=500)

    def forward(m, ids, mask, *past):
        cache = transformers.DynamicCache()
        for layer in range(2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = m(ids, mask, past_key_values=cache).logits
        return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))

    past = (torch.randn(1, 2, 7, 16) for _ in range(4))
    inputs = torch.randint(500, (1, 1)), torch.ones(1, 8, dtype=torch.long), *past
    return Call(transformers.LlamaForCausalLM(config), forward), inputs


MODELS = (
    resnet18,
    shufflenet_v2,
    convnext,
    yolos_detector,
    retinanet_detector,
    unet,
    vit,
    swin,
    bert,
    whisper_encoder,
    wav2vec2,
    lstm_tagger,
    llama_step,
)


def main(folder: Path) -> None:
    torch.set_num_threads(1)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "versions").write_text(
        ", ".join(
            f"{each.__name__} {each.__version__}" for each in (torch, torchvision, transformers)
        )
    )
    for exporter in ("torchscript", "dynamo"):
        for make in MODELS:
            path = folder / f"{make.__name__}-{exporter}.onnx"
            if path.exists() or path.with_suffix(".failed").exists():
                continue
            torch.manual_seed(0)
            model, inputs = make()
            feed = {f"input_{n}": each.numpy() for n, each in enumerate(inputs)}
            np.savez(folder / f"{make.__name__}.npz", **feed)
            try:
                torch.onnx.export(
                    model.eval(),
                    inputs,
                    path,
                    input_names=[*feed],
                    dynamo=exporter == "dynamo",
                    verbose=False,
                )
            except Exception as error:
                path.with_suffix(".failed").write_text(str(error))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
