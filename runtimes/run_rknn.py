"""Rockchip's compiler and its simulator, which computes in float16: pip install rknn-toolkit2

python run_rknn.py [CHIP] MODEL INPUTS.npz OUTPUTS.npz
"""

import os
import sys
import tempfile

import numpy as np
from rknn.api import RKNN

chip = sys.argv[1:-3] or ["rk3588"]
model, inputs, outputs = map(os.path.abspath, sys.argv[-3:])
arrays = [each.astype(np.float32) if each.dtype == np.float16 else each for each in np.load(inputs).values()]
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)  # for the compiler's own files
    compiler = RKNN()
    compiler.config(target_platform=chip[0])
    if compiler.load_onnx(model) or compiler.build(do_quantization=False) or compiler.init_runtime():
        sys.exit(1)  # it has said why
    np.savez(outputs, *compiler.inference(arrays, data_format=["nchw"] * len(arrays)))  # in their order
