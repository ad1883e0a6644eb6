"""tract: pip install tract

python run_tract.py MODEL INPUTS.npz OUTPUTS.npz
"""

import sys

import numpy as np
import tract

model, inputs, outputs = sys.argv[1:]
try:
    network, arrays = tract.onnx().load(model), np.load(inputs)
    given = [arrays[network.input_name(index)] for index in range(network.input_count())]
    results = network.into_model().into_runnable().run(given)
except tract.TractError as error:
    sys.exit(f"error: {' '.join(str(error).split())}")
np.savez(outputs, *[each.to_numpy() for each in results])  # in their order, since tract names them after nodes
