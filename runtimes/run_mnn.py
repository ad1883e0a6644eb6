"""MNN's converter, and its CPU back end in float32: pip install --no-deps MNN numpy

python run_mnn.py MODEL INPUTS.npz OUTPUTS.npz
"""

import os
import sys
import tempfile
from pathlib import Path

import _tools  # the converter itself. The mnnconvert command would report its use.
import MNN
import numpy as np
from MNN import expr

model, inputs, outputs = (str(Path(each).resolve()) for each in sys.argv[1:])
arrays = np.load(inputs)
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)  # for the converter's own files
    _tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", model, "--MNNModel", "model.mnn", "--bizCode", "x"])
    if not Path("model.mnn").exists():
        sys.exit(1)
    names = MNN.nn.load_module_from_file("model.mnn", [], []).get_info()
    network = MNN.nn.load_module_from_file("model.mnn", [], [], precision_mode=expr.PrecisionMode.High)

    given = []
    for name in names["inputNames"]:
        array = arrays[name]
        dtype, own = (np.float32, expr.float) if array.dtype.kind == "f" else (np.int32, expr.int)
        given.append(expr.const(np.array(array, dtype).ravel(), list(array.shape), expr.NCHW, own))
    results = network.forward(given)
    if not results:
        sys.exit("error: it gave no results")
    plain = [expr.convert(each, expr.NCHW) if each.data_format == expr.NC4HW4 else each for each in results]
    np.savez(outputs, **{name: np.array(each.read()) for name, each in zip(names["outputNames"], plain)})
