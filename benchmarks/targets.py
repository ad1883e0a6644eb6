"""How many models a real runtime gets right: as exported, after onnxslim, after onnxsim, and after our target.

    python benchmarks/targets.py opencv4|rknn PYTHON MODEL_OR_FOLDER...

PYTHON is that of a venv with the runtime; docs/targets.md says how to make one. It takes the models that have one float
image of a fixed size as their input, only ONNX's own ops, and no quantization. Right means onnxruntime's results on the
original, for a seeded random image, within a share of each output's largest value.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

TOLERANCES = {"opencv4": 2e-3, "rknn": 2e-2}  # rknn computes in float16
RUNTIMES = Path(__file__).with_name("runtimes.py")


def case(path):
    """Inputs and results for `runtimes.py`; None for a model that is not among those measured."""
    nodes = onnx.load(path, load_external_data=False).graph.node
    if any(node.domain or "Quantize" in node.op_type for node in nodes):
        return None
    try:
        session = onnxruntime.InferenceSession(path)
    except Exception:
        return None  # there is nothing to hold a result against
    image, *others = session.get_inputs()
    dtype = {"tensor(float)": np.float32, "tensor(float16)": np.float16}.get(image.type)
    if others or not dtype or len(image.shape) != 4 or not all(isinstance(dim, int) for dim in image.shape):
        return None
    feed = np.random.default_rng(0).standard_normal(image.shape).astype(dtype)
    results = zip(session.get_outputs(), session.run(None, {image.name: feed}), strict=True)
    return {f"in/{image.name}": feed} | {f"out/{output.name}": array for output, array in results}


def commands(target, source, result):
    return {
        "exported": ["-c", "import onnx, sys; onnx.save(onnx.load(sys.argv[1]), sys.argv[2])", source, result],
        "onnxslim": ["-m", "onnxslim", source, result],
        "onnxsim": ["-m", "onnxsim", source, result],
        "onnxrecipe": ["-m", "onnxrecipe", "apply", target, source, "-o", result],
    }


def judge(target, python, model):
    """A word for the table. A runtime may crash, so each model gets a process of its own."""
    log = subprocess.run([python, RUNTIMES, target, model], capture_output=True, text=True, cwd=model.parent).stdout
    report = model.with_suffix(".json")
    verdict = json.loads(report.read_text()) if report.exists() else {}
    if "error" not in verdict:
        return "fails"
    if verdict["error"] > TOLERANCES[target]:
        return f"wrong ({verdict['error']:.1g})"
    on_cpu = Counter(re.findall(r"\] \d+ +(?!InputOperator|OutputOperator)(\w+) +\w+ +CPU ", log))
    return "right" + (f" ({', '.join(f'{n} {op}' for op, n in on_cpu.items())} on the CPU)" if on_cpu else "")


def main(target, python, *places):
    onnxruntime.set_default_logger_severity(4)
    paths = [
        each for place in map(Path, places) for each in (sorted(place.glob("*.onnx")) if place.is_dir() else [place])
    ]
    tools, right, total = list(commands(target, "", "")), Counter(), 0
    print(f"| Model | {' | '.join(tools)} |\n|---{'|---' * len(tools)}|")
    for path in paths:
        if (arrays := case(path)) is None:
            continue
        words, total = [], total + 1
        for tool in tools:
            with tempfile.TemporaryDirectory() as folder:
                result = Path(folder) / "model.onnx"
                subprocess.run([sys.executable, *commands(target, path, result)[tool]], capture_output=True)
                np.savez(result.with_suffix(".npz"), **arrays)
                words.append(judge(target, python, result) if result.exists() else "not written")
            right[tool] += words[-1].startswith("right")
        print(f"| {path.stem} | {' | '.join(words)} |", flush=True)
    print(f"| **Right, of {total}** | {' | '.join(str(right[tool]) for tool in tools)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
