"""ncnn in float32, on what the `ncnn` recipe writes: pip install --no-deps ncnn numpy

python run_ncnn.py MODEL.param INPUTS.npz OUTPUTS.npz
"""

import sys
from pathlib import Path

import ncnn
import numpy as np

model, inputs, outputs = sys.argv[1:]
files = {path.suffix.lower(): path for path in Path(model).parent.glob("*") if path.stem == Path(model).stem}
if ".param" not in files or ".bin" not in files:
    sys.exit("error: this runtime takes what the recipe ncnn writes; for an ONNX model, there is the runtime pnnx")
param, weights = files[".param"], files[".bin"]
net = ncnn.Net()
for option in "use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic", "use_bf16_storage", "use_bf16_packed":
    setattr(net.opt, option, False)
if net.load_param(str(param)) or net.load_model(str(weights)):
    sys.exit(1)  # ncnn has said why

# A line is a type, a name, two counts, the blobs and the parameters.
layers = [line.split() for line in param.read_text(encoding="utf-8").splitlines()[2:]]
extractor, results = net.create_extractor(), []
for layer, array in zip((each for each in layers if each[0] == "Input"), np.load(inputs).values()):
    dims = dict(word.split("=") for word in layer[5:])
    shape = [int(dims[key]) for key in ("2", "11", "1", "0") if key in dims]
    array = np.ascontiguousarray(array.reshape(shape), np.float32)
    extractor.input(layer[4], ncnn.Mat(array).clone())
count = 1 + int(layers[-1][1].split("_")[-1])  # the last layers are output_0, output_1 and so on
for layer in layers[-count:]:
    status, result = extractor.extract(layer[5])
    if status or result.empty():
        sys.exit(f"error: ncnn cannot compute an output (status {status})")
    results.append(np.array(result))
np.savez(outputs, *results)
