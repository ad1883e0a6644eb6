"""Exports static models with both of torch's exporters, and saves torch's results at other sizes.

    pip install torch torchvision timm transformers onnxscript
    python benchmarks/exports.py FOLDER [WORD]

The architectures are real, made narrow where that is easy, with seeded weights. `sizes.py` reads the folder.
"""

import contextlib
import io
import sys
import warnings
from pathlib import Path

import numpy as np
import torch

IMAGES = [(1, 128, 128), (3, 128, 128), (1, 160, 224), (1, 150, 202)]  # as exported, and then the cases
TEXTS = [(1, 12), (3, 12), (1, 7), (1, 20)]


def images(batch, height, width):
    return {"images": torch.randn(batch, 3, height, width)}


def tokens(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, -2:] = 0
    return {"input_ids": torch.randint(5, 200, (batch, length)), "attention_mask": mask}


class Picked(torch.nn.Module):
    """A module with plain tensors as its arguments and its results."""

    def __init__(self, module, call):
        super().__init__()
        self.module, self.call = module, call

    def forward(self, *inputs):
        return self.call(self.module, *inputs)


def calibrate(module, feed):
    """A random network can ignore its input, unless its BatchNormalizations have seen some."""
    module.eval()
    norms = [each for each in module.modules() if isinstance(each, torch.nn.BatchNorm2d)]
    for each in norms:
        each.train()
        each.momentum = None
        each.reset_running_stats()
    with torch.no_grad():
        module(*feed.values())
    return module.eval()


def export(folder, name, module, make, sizes):
    torch.manual_seed(0)
    module, first = calibrate(module, make(4, *sizes[0][1:])), make(*sizes[0])
    cases = {}
    for size in [*sizes[1:], sizes[0]]:
        feed = make(*size)
        with contextlib.suppress(RuntimeError, AssertionError), torch.no_grad():  # torch may refuse that size too
            results = module(*feed.values())
            outputs = {f"out{i}": each for i, each in enumerate(results if isinstance(results, tuple) else [results])}
            cases["x".join(map(str, size))] = {key: each.numpy() for key, each in (feed | outputs).items()}
    cases.popitem()
    for exporter, options in {
        "legacy": {"dynamo": False, "opset_version": 17},
        "dynamo": {"external_data": False},
    }.items():
        path = folder / f"{name}_{exporter}.onnx"
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                torch.onnx.export(
                    module, (*first.values(),), path, input_names=[*first], output_names=[*outputs], **options
                )
        except Exception as error:
            print(f"{path.stem} cannot be exported: {type(error).__name__}")
            continue
        for case, arrays in cases.items():
            np.savez(path.with_suffix(f".{case}.npz"), **arrays)


def architectures():
    """The name of each, a function that builds it, and what it reads."""
    import timm
    import torchvision
    import transformers

    def from_timm(name, **options):
        return lambda: timm.create_model(name, num_classes=10, **options)

    def text(kind, **options):
        narrow = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
        config = transformers.AutoConfig.for_model(kind, vocab_size=256, use_cache=False, **narrow | options)
        automatic = transformers.AutoModelForTextEncoding if kind == "t5" else transformers.AutoModel
        return lambda: Picked(automatic.from_config(config), lambda m, ids, mask: m(ids, attention_mask=mask)[0])

    for name in """resnet10t resnetblur18 regnetx_002 mobilenetv3_small_050 tf_mobilenetv3_small_075 convnext_atto
        mobilevit_xxs edgenext_xx_small poolformerv2_s12 pvt_v2_b0 efficientvit_b0""".split():
        yield name, from_timm(name), images
    small = {"img_size": 128, "dynamic_img_size": True, "embed_dim": 48, "depth": 2, "num_heads": 3}
    yield "vit_tiny", from_timm("vit_tiny_patch16_224", **small), images
    yield "vit_registers", from_timm("vit_small_patch14_reg4_dinov2", patch_size=16, **small), images
    yield "eva02", from_timm("eva02_tiny_patch14_224", patch_size=16, **small), images
    yield "xcit", from_timm("xcit_nano_12_p16_224", depth=2), images
    yield "squeezenet", torchvision.models.squeezenet1_1, images
    yield (
        "alexnet",
        lambda: torch.nn.Sequential(torchvision.models.alexnet().features, torch.nn.AdaptiveAvgPool2d(3)),
        images,
    )
    segformer = transformers.SegformerConfig(depths=[1] * 4, hidden_sizes=[8, 16, 40, 64], decoder_hidden_size=16)
    yield (
        "segformer",
        lambda: Picked(transformers.SegformerForSemanticSegmentation(segformer), lambda m, x: m(x)[0]),
        images,
    )
    for kind in ["bert", "distilbert", "roberta", "gpt2", "gpt_neox", "bloom", "t5", "deberta-v2"]:
        yield kind, text(kind), tokens
    yield "llama", text("llama", num_key_value_heads=1), tokens
    yield "mistral", text("mistral", num_key_value_heads=1, sliding_window=14), tokens


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for name, build, make in architectures():
        if "".join(sys.argv[2:]) in name:
            export(Path(sys.argv[1]), name, build(), make, IMAGES if make is images else TEXTS)
