"""Runs models in a target's real runtime, from that runtime's own venv.

    python benchmarks/runtimes.py opencv4|rknn MODEL...

Beside each MODEL lies an .npz file of the same stem, with its inputs under "in/NAME" and onnxruntime's results under
"out/NAME". The verdict goes into a .json file of that stem: the `error`, as a share of each output's largest value, or
the `failure`.
"""

import json
import sys
from pathlib import Path

import numpy as np


def opencv4(model, inputs, names):
    import cv2

    net = cv2.dnn.readNetFromONNX(str(model))
    for name, array in inputs.items():
        net.setInput(cv2.Mat(array.astype(np.float32), wrap_channels=False), name)  # or rank 3 would be an image
    return net.forward(names)


def rknn(model, inputs, names):
    """The simulator computes in float16. The log, which lists where each layer runs, goes to standard output."""
    from rknn.api import RKNN

    compiler = RKNN(verbose=True)
    compiler.config(target_platform="rk3588")
    if compiler.load_onnx(str(model)) or compiler.build(do_quantization=False) or compiler.init_runtime():
        raise RuntimeError("it was not built")
    arrays = [array.astype(np.float32) if array.dtype == np.float16 else array for array in inputs.values()]
    return compiler.inference(arrays, data_format=["nchw"] * len(arrays))


def verdict(run, model):
    arrays = np.load(model.with_suffix(".npz"))
    inputs, wanted = (
        {key[len(side) :]: arrays[key] for key in arrays if key.startswith(side)} for side in ("in/", "out/")
    )
    try:
        pairs = zip(
            run(model, inputs, list(wanted)), (each.astype(np.float64) for each in wanted.values()), strict=True
        )
        errors = [np.abs(got.reshape(want.shape) - want).max() / max(np.abs(want).max(), 1e-6) for got, want in pairs]
    except Exception as error:
        return {"failure": " ".join(str(error).split())[-300:]}
    return {"error": float(np.nan_to_num(errors, nan=np.inf).max())}


if __name__ == "__main__":
    for path in map(Path, sys.argv[2:]):
        found = verdict({"opencv4": opencv4, "rknn": rknn}[sys.argv[1]], path)
        path.with_suffix(".json").write_text(json.dumps(found))
