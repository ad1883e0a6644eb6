"""The converter pnnx, and then ncnn in float32: pip install --no-deps pnnx ncnn numpy

python run_pnnx.py MODEL INPUTS.npz OUTPUTS.npz
"""

import importlib.util
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import ncnn
import numpy as np

NO_BATCH = 233  # ncnn's number for that
pnnx = Path(importlib.util.find_spec("pnnx").origin).with_name("pnnx")  # importing the package would need torch

model, inputs, outputs = sys.argv[1:]
arrays = list(np.load(inputs).values())
with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    shutil.copy(model, folder / "m.onnx")  # pnnx writes beside it
    for data in Path(model).parent.glob(f"{Path(model).name}*.data"):
        shutil.copy(data, folder)
    shapes = ",".join(f"{list(each.shape)}{each.dtype.kind}{8 * each.itemsize}".replace(" ", "") for each in arrays)
    converted = subprocess.run([pnnx, "m.onnx", "fp16=0", f"inputshape={shapes}"], cwd=folder, capture_output=True)
    if converted.returncode or not (folder / "m_ncnn.py").exists():
        lines = converted.stderr.decode(errors="replace").splitlines()[-1:]
        sys.exit(f"error: pnnx ended with status {converted.returncode}: {''.join(lines)}")

    # Which axis of each blob is the batch, only the example that pnnx writes says.
    example = (folder / "m_ncnn.py").read_text()
    batches = {blob: int(axis) for blob, axis in re.findall(r"(\w+)\.numpy\((?:\), )?batch_index=(\d+)", example)}
    net = ncnn.Net()
    for option in "use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic", "use_bf16_storage", "use_bf16_packed":
        setattr(net.opt, option, False)
    if net.load_param(str(folder / "m.ncnn.param")) or net.load_model(str(folder / "m.ncnn.bin")):
        sys.exit(1)  # ncnn has said why

extractor, results = net.create_extractor(), []
for index, array in enumerate(arrays):
    array = np.ascontiguousarray(array, np.float32 if array.dtype.kind == "f" else np.int32)
    extractor.input(f"in{index}", ncnn.Mat(array, batch_index=batches.get(f"in{index}", NO_BATCH)).clone())
for blob in re.findall(r'ex\.extract\("(\w+)"\)', example):
    status, result = extractor.extract(blob)
    if status or result.empty():
        sys.exit(f"error: ncnn cannot compute an output (status {status})")
    results.append(np.array(result.numpy(batch_index=batches.get(blob, NO_BATCH))))
np.savez(outputs, *results)  # in their order, since pnnx drops their names
