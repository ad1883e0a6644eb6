"""OpenVINO, in float32: pip install openvino

python run_openvino.py [DEVICE] MODEL INPUTS.npz OUTPUTS.npz
"""

import sys

import numpy as np

sys.modules["openvino_telemetry"] = None  # or importing openvino would report that
import openvino  # noqa: E402

*device, model, inputs, outputs = sys.argv[1:]
try:
    compiled = openvino.Core().compile_model(model, *device or ["CPU"], {"INFERENCE_PRECISION_HINT": "f32"})
    results = compiled(dict(np.load(inputs)))
except RuntimeError as error:
    sys.exit(f"error: {' '.join(str(error).split())[-400:]}")
np.savez(outputs, **{name: array for port, array in results.items() for name in port.get_names()})
