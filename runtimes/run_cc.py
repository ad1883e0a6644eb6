"""A C compiler, on what the `c_source` recipe writes. It needs only numpy.

python run_cc.py [COMPILER AND FLAGS...] MODEL.c INPUTS.npz OUTPUTS.npz
"""

import ctypes
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

*compiler, model, inputs, outputs = sys.argv[1:]
files = {path.suffix.lower(): path for path in Path(model).parent.glob("*") if path.stem == Path(model).stem}
if ".c" not in files or ".h" not in files:
    sys.exit("error: this runtime takes what the recipe c_source writes")
header = files[".h"].read_text()
function = re.search(r"void (\w+)\(", header).group(1)
shapes = [json.loads(each) for each in re.findall(r"/\* (\[[\d, ]*\]) \*/", header)]
arrays = [np.ascontiguousarray(each, np.float32) for each in np.load(inputs).values()]
results = [np.empty(shape, np.float32) for shape in shapes[len(arrays) :]]
with tempfile.TemporaryDirectory() as folder:
    library = str(Path(folder, "model.so"))
    flags = ["-std=c99", "-O1", "-shared", "-fPIC", "-o", library]
    if subprocess.run([*(compiler or ["cc"]), *flags, "-x", "c", str(files[".c"]), "-lm"]).returncode:
        sys.exit(1)  # the compiler has said why
    ctypes.CDLL(library)[function](*(each.ctypes.data_as(ctypes.c_void_p) for each in (*arrays, *results)))
np.savez(outputs, *results)
