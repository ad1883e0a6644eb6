"""Exports the three pretrained models that quantized.py measures. It needs torch, torchvision and transformers.

python benchmarks/pretrained.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer, DynamicCache

TEXT = """The old harbour lies at the mouth of the river, where fishing boats have sheltered from winter storms for six
hundred years. In the morning the crews sell their catch on the quay, and by noon the market has moved up the hill to
the square in front of the church. Visitors who come by train usually walk down through the narrow streets."""


def export(module, feed, path, outputs, axes):
    arguments = tuple(feed.values())
    names = {"input_names": list(feed), "output_names": outputs, "dynamic_axes": axes}
    torch.onnx.export(module.eval(), arguments, path.with_suffix(".onnx"), dynamo=False, opset_version=17, **names)
    np.savez(path.with_suffix(".npz"), **{name: each.detach().numpy() for name, each in feed.items()})


class Encoder(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


class Decoder(Encoder):
    def forward(self, input_ids, attention_mask, position_ids, *past):
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(input_ids, attention_mask, position_ids, cache, use_cache=True).logits
        return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))


def minilm(path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokens = AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt")
    feed = {key: tokens[key] for key in ("input_ids", "attention_mask")}
    axes = {key: {0: "batch", 1: "tokens"} for key in (*feed, "states")}
    export(Encoder(AutoModel.from_pretrained(name)), feed, path, ["states"], axes)


def smollm2(path):
    """It is exported on two new tokens, and measured on one."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    ids = AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
    model, length = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), ids.shape[1]

    def step(new):
        layers = model(ids[:, :-new], use_cache=True).past_key_values.layers
        past = {
            f"past.{k}.{kind}": getattr(layer, kind) for k, layer in enumerate(layers) for kind in ("keys", "values")
        }
        positions = torch.arange(length - new, length)[None]
        return {"input_ids": ids[:, -new:], "attention_mask": torch.ones_like(ids), "position_ids": positions} | past

    feed = step(2)
    present = [name.replace("past", "present") for name in list(feed)[3:]]
    axes = {name: {0: "batch", 2: "past"} for name in list(feed)[3:]} | {
        name: {0: "batch", 2: "total"} for name in present
    }
    axes |= {name: {0: "batch", 1: "tokens"} for name in ("input_ids", "position_ids", "logits")}
    export(Decoder(model), feed, path, ["logits", *present], axes | {"attention_mask": {0: "batch", 1: "total"}})
    np.savez(path.with_suffix(".npz"), **{name: each.numpy() for name, each in step(1).items()})


def resnet18(path):
    model = torchvision.models.resnet18()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    torch.manual_seed(0)
    image = torch.nn.functional.interpolate(torch.randn(1, 3, 14, 14), size=224, mode="bicubic")
    export(model, {"image": image}, path, ["scores"], None)


if __name__ == "__main__":
    with torch.no_grad():
        for make in minilm, resnet18, smollm2:
            make(Path(sys.argv[1], make.__name__))
