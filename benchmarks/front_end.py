"""The `ncnn` recipe beside pnnx, ncnn's own converter: which is right, how long it converts, and how long ncnn runs.

    python benchmarks/front_end.py PYTHON MODEL_OR_FOLDER...

PYTHON is that of a venv with pnnx and ncnn. It takes the models that have one float input of a fixed size with at least
three axes, only ONNX's own ops, and no quantization. Right is as in targets.py. ncnn runs in float32 on one thread; the
two results take turns, and the fastest run of each counts.
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from targets import RUNTIMES, TOLERANCE, case, distance

TIMER = """
import json, sys, time
import ncnn, numpy as np

def loaded(stem):
    net = ncnn.Net()
    net.opt.num_threads = 1
    for option in "use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic", "use_bf16_storage", "use_bf16_packed":
        setattr(net.opt, option, False)
    net.load_param(stem + ".param"), net.load_model(stem + ".bin")
    return net

def seconds(net):
    started, extractor = time.perf_counter(), net.create_extractor()
    extractor.input(net.input_names()[0], ncnn.Mat(array).clone())
    for name in net.output_names():
        extractor.extract(name)
    return time.perf_counter() - started

[array] = np.load(sys.argv[1]).values()
array = np.ascontiguousarray(array[0] if len(array) == 1 else array, np.float32)
nets, rounds, end = [loaded(stem) for stem in sys.argv[2:]], [], time.monotonic() + 1
while len(rounds) < 5 or time.monotonic() < end:
    rounds.append([seconds(net) for net in nets])
print(json.dumps(np.min(rounds, axis=0).tolist()))
"""


def timed(command, folder):
    started = time.monotonic()
    subprocess.run(command, cwd=folder, capture_output=True)
    return time.monotonic() - started


def judge(python, runtime, model, folder, wanted):
    outputs = folder / f"{runtime}.npz"
    command = [python, RUNTIMES / f"run_{runtime}.py", model, folder / "inputs.npz", outputs]
    if not model.exists() or subprocess.run(command, capture_output=True).returncode:
        return "fails" if model.exists() else "refused"
    return "right" if distance(np.load(outputs), wanted) <= TOLERANCE else "wrong"


def measure(python, path, feed, wanted, folder):
    np.savez(folder / "inputs.npz", **feed)
    shutil.copy(path, folder / "m.onnx")
    for data in path.parent.glob(f"{path.name}*.data"):
        shutil.copy(data, folder)
    pnnx = next(Path(python).parents[1].glob("lib/*/site-packages/pnnx/pnnx"))
    [shape] = (str(list(each.shape)).replace(" ", "") for each in feed.values())
    converting = [
        timed([sys.executable, "-m", "onnxrecipe", "apply", "ncnn", path.absolute(), "-o", "ours.param"], folder),
        timed([pnnx, "m.onnx", "fp16=0", f"inputshape={shape}"], folder),
    ]
    words = [judge(python, "ncnn", folder / "ours.param", folder, wanted), judge(python, "pnnx", path, folder, wanted)]
    running = None
    if words == ["right", "right"]:
        done = subprocess.run([python, "-c", TIMER, "inputs.npz", "ours", "m.ncnn"], cwd=folder, capture_output=True)
        running = None if done.returncode else json.loads(done.stdout)
    return words, converting, running


def main():
    python, *places = sys.argv[1:]
    onnxruntime.set_default_logger_severity(4)
    paths = [each for place in map(Path, places) for each in (place.glob("*.onnx") if place.is_dir() else [place])]
    print("| Model | Recipe | pnnx | Seconds to convert | Milliseconds to run | Ratio |\n|---|---|---|---|---|---|")
    rows = []
    for path in sorted(paths, key=lambda path: path.name):
        if found := case(path, ranks=(3, 4, 5)):
            with tempfile.TemporaryDirectory() as folder:
                rows.append(measure(python, path, *found, Path(folder)))
            words, converting, running = rows[-1]
            speed = (
                f"{running[0] * 1e3:.2f}, {running[1] * 1e3:.2f} | {running[0] / running[1]:.2f}" if running else " | "
            )
            print(
                f"| {path.stem} | {' | '.join(words)} | {converting[0]:.1f}, {converting[1]:.1f} | {speed} |",
                flush=True,
            )
    right = [sum(words[side] == "right" for words, _, _ in rows) for side in (0, 1)]
    seconds = [statistics.median(converting[side] for _, converting, _ in rows) for side in (0, 1)]
    ratios = [running[0] / running[1] for _, _, running in rows if running]
    print(f"| **Of {len(rows)}; medians** | {right[0]} | {right[1]} | {seconds[0]:.1f}, {seconds[1]:.1f} | | ", end="")
    print(f"{statistics.median(ratios):.2f}, at most {max(ratios):.2f} |")


if __name__ == "__main__":
    main()
