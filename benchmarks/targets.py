"""How many models a real runtime gets right: as exported, after onnxslim, after a probed target and a bundled one.

    python benchmarks/targets.py RUNTIME PYTHON MODEL_OR_FOLDER... [--bundled TARGET] [--keep FOLDER] [--no-probe]

RUNTIME is a bundled one, and PYTHON that of a venv which has it. It takes the models that have one float image of a
fixed size as their input, only ONNX's own ops, and no quantization. `probe` starts from no table and sees every other
one of them; two exports of one architecture stay together. Right means onnxruntime's results on the original, for a
seeded image that the probe has not seen, within a share of each output's largest value.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

RUNTIMES = Path(__file__).parent.parent / "runtimes"
TOLERANCE, IN_FLOAT16 = 2e-3, {"rknn": 2e-2}


def case(path, ranks=(4,)):
    """Its input, and the results; None for a model that is not among those measured."""
    nodes = onnx.load(path, load_external_data=False).graph.node
    if any(node.domain or "Quantize" in node.op_type for node in nodes):
        return None
    try:
        session = onnxruntime.InferenceSession(path)
    except Exception:
        return None  # there is nothing to hold a result against
    image, *others = session.get_inputs()
    dtype = {"tensor(float)": np.float32, "tensor(float16)": np.float16}.get(image.type)
    if others or not dtype or len(image.shape) not in ranks or not all(isinstance(dim, int) for dim in image.shape):
        return None
    feed = {image.name: np.random.default_rng(0).standard_normal(image.shape).astype(dtype)}
    return feed, dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))


def judge(options, model, feed, wanted):
    """A word for the table."""
    inputs, outputs = model.with_name("inputs.npz"), model.with_name("outputs.npz")
    [image] = onnxruntime.InferenceSession(model).get_inputs()
    dtype = np.float16 if image.type == "tensor(float16)" else np.float32
    np.savez(inputs, **{name: array.astype(dtype) for name, array in feed.items()})
    script = RUNTIMES / f"run_{options.runtime}.py"
    if subprocess.run([options.python, script, model, inputs, outputs], capture_output=True).returncode:
        return "fails"
    return "right" if distance(np.load(outputs), wanted) <= IN_FLOAT16.get(options.runtime, TOLERANCE) else "wrong"


def distance(given, wanted):
    """The largest difference, as a share of its output's largest value."""
    errors = []
    for index, (name, want) in enumerate(wanted.items()):
        got = given.get(name, given.get(f"arr_{index}"))
        if got is None or np.squeeze(got).shape != np.squeeze(want).shape:
            return np.inf
        gap = np.abs(got.reshape(want.shape).astype(np.float64) - want).max()
        errors.append(gap / max(np.abs(want).max(), 1e-6))
    return np.max(errors)


def probe(options, models, recipe):
    tolerance = ["--runtime-tolerance", str(IN_FLOAT16[options.runtime])] if options.runtime in IN_FLOAT16 else []
    runtime = ["--runtime", options.runtime, "--runtime-python", options.python, *tolerance]
    started = time.monotonic()
    command = [sys.executable, "-m", "onnxrecipe", "probe", *models, *runtime, "-o", recipe, "--force"]
    subprocess.run(command)
    print(f"in {time.monotonic() - started:.0f} s\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runtime")
    parser.add_argument("python")
    parser.add_argument("places", nargs="+", type=Path)
    parser.add_argument("--bundled", help="a bundled target, for a further column")
    parser.add_argument("--keep", type=Path, help="a folder for the probed recipe")
    parser.add_argument("--no-probe", action="store_true")
    options = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    paths = [each for place in options.places for each in (place.glob("*.onnx") if place.is_dir() else [place])]
    cases = {path: found for path in sorted(paths, key=lambda path: path.name) if (found := case(path))}
    families = {path: re.sub(r"_(legacy|dynamo|opset\d+)$", "", path.stem) for path in cases}
    seen = [path for path in cases if families[path] in sorted(set(families.values()))[::2]]
    with tempfile.TemporaryDirectory() as folder:
        recipe = Path(options.keep or folder, f"{options.runtime}.yaml")
        tools = {
            "As exported": ["-c", "import onnx, sys; onnx.save(onnx.load(sys.argv[1]), sys.argv[2])", "IN", "OUT"],
            "onnxslim": ["-m", "onnxslim", "IN", "OUT"],
        }
        if not options.no_probe:
            probe(options, seen, recipe)
            tools["Probed"] = ["-m", "onnxrecipe", "apply", recipe, "IN", "-o", "OUT"]
        if options.bundled:
            tools[options.bundled] = ["-m", "onnxrecipe", "apply", options.bundled, "IN", "-o", "OUT"]
        right = Counter()
        print(f"| Model | Half | {' | '.join(tools)} |\n|---|---{'|---' * len(tools)}|")
        for path, (feed, wanted) in cases.items():
            words, half = [], "seen" if path in seen else "unseen"
            for tool, command in tools.items():
                with tempfile.TemporaryDirectory() as own:
                    files = {"IN": path, "OUT": Path(own, "model.onnx")}
                    subprocess.run([sys.executable, *(files.get(word, word) for word in command)], capture_output=True)
                    words.append(judge(options, files["OUT"], feed, wanted) if files["OUT"].exists() else "not written")
                right[half, tool] += words[-1] == "right"
            print(f"| {path.stem} | {half} | {' | '.join(words)} |", flush=True)
    for half, total in ("seen", len(seen)), ("unseen", len(cases) - len(seen)):
        print(f"| **Right, of {total}** | {half} | {' | '.join(str(right[half, tool]) for tool in tools)} |")


if __name__ == "__main__":
    main()
