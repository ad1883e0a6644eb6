"""onnxruntime as users run it, with its default optimizations: pip install onnxruntime

python run_onnxruntime.py [PROVIDER] MODEL INPUTS.npz OUTPUTS.npz
"""

import sys

import numpy as np
import onnxruntime

*providers, model, inputs, outputs = sys.argv[1:]
providers = providers or ["CPUExecutionProvider"]
onnxruntime.disable_telemetry_events()
session = onnxruntime.InferenceSession(model, providers=providers)
session.disable_fallback()
if providers[0] not in session.get_providers():  # it would go on with the CPU
    sys.exit(f"error: there is no {providers[0]}, only {', '.join(onnxruntime.get_available_providers())}")
results = zip(session.get_outputs(), session.run(None, dict(np.load(inputs))))
arrays = {output.name: each for output, each in results if isinstance(each, np.ndarray)}
np.savez(outputs, **{name: each.astype(str) if each.dtype == object else each for name, each in arrays.items()})
