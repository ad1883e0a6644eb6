"""The time to run, the size and the loss after our recipes, beside onnxruntime's own quantizers and optimizer.

    python benchmarks/pretrained.py FOLDER
    python benchmarks/quantized.py FOLDER [MODEL...]

Each runs in a default session of onnxruntime, on the inputs beside the model: a text of 70 tokens, one step of decoding
behind such a text, or one image. The time is the median of the runs in two seconds. The loss is the root mean square of
the error in the first output, over that of the output. Results are kept in FOLDER, and made only if they are missing.
"""

import logging
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.optimizer import optimize_model

import onnxrecipe


def ours(*uses):
    return lambda source, output: onnxrecipe.apply({"version": 1, "steps": [{"use": list(uses)}]}, source, output)


def their_nbits(bits, source, output):
    quantizer = MatMulNBitsQuantizer(onnx.load(source), bits=bits, block_size=32, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(str(output))


def optimized(kind, then):
    def make(source, output):
        between = output.with_suffix(".float")
        optimize_model(str(source), kind, opt_level=0).save_model_to_file(str(between))
        then(between, output)
        between.unlink()

    return make


def their_dynamic(source, output):
    quantize_dynamic(source, output, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})


FOUR_BITS = {"recipe": "matmul_nbits", "with": {"bits": 4}}
COMMON = {
    "quantize_weights": ours("quantize_weights"),
    "quantize_dynamic": ours("quantize_dynamic"),
    "onnxruntime: dynamic": their_dynamic,
}
TOOLS = {
    "minilm": COMMON
    | {
        "fuse_attention, quantize_dynamic": ours("simplify", "fuse_attention", "quantize_dynamic"),
        "onnxruntime: optimizer, dynamic": optimized("bert", their_dynamic),
    },
    "smollm2": COMMON
    | {
        "quantize_weights, 4 bits": ours({"recipe": "quantize_weights", "with": {"bits": 4}}),
        "group_query_attention": ours("group_query_attention"),
        "group_query_attention, matmul_nbits": ours("group_query_attention", "matmul_nbits"),
        "the same, 4 bits": ours("group_query_attention", FOUR_BITS),
        "onnxruntime: optimizer, 8 bits": optimized("gpt2", partial(their_nbits, 8)),
        "onnxruntime: optimizer, 4 bits": optimized("gpt2", partial(their_nbits, 4)),
    },
    "resnet18": COMMON,
}


def measure(path, feed):
    session = onnxruntime.InferenceSession(path)
    result, times, end = session.run(None, feed)[0], [], time.monotonic() + 2
    while time.monotonic() < end:
        started = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - started)
    return result, statistics.median(times)


def main(folder, *names):
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    print("| Model | After | ms | Of the original's time | MB | Loss |\n|---|---|--:|--:|--:|--:|")
    for name in names or TOOLS:
        source, feed = Path(folder, f"{name}.onnx"), dict(np.load(Path(folder, f"{name}.npz")))
        paths = {"": source} | {tool: source.with_suffix(f".{k}.onnx") for k, tool in enumerate(TOOLS[name])}
        for tool, make in TOOLS[name].items():
            if not paths[tool].exists():
                make(source, paths[tool])
        found = {tool: measure(path, feed) for tool, path in paths.items()}
        right, usual = found[""]
        for tool, (result, seconds) in found.items():
            size = sum(each.stat().st_size for each in source.parent.glob(f"{paths[tool].name}*")) / 1e6
            loss = np.sqrt(np.mean((result - right) ** 2) / np.mean(right**2))
            cells = [tool or "nothing", f"{seconds * 1e3:.1f}", f"{seconds / usual:.2f}", f"{size:.0f}", f"{loss:.1%}"]
            print(f"| {'' if tool else name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
