"""Times whole commands beside their peers, and prints the tables of docs/performance.md.

    pip install ".[bench]"
    python benchmarks/run.py [start] [weights] [memory] [nodes] [growth] [targets] [simplify] [--models FILE...]

It needs Linux or macOS, 7 GB of memory (for a peer) and 4 GB in the temporary folder. `simplify`
downloads two models from huggingface.co, and also takes the FILEs. `memory` takes the YOLOX among them.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent
OURS, SLIM, SIM = (Path(sys.executable).with_name(name) for name in ("onnxrecipe", "onnxslim", "onnxsim"))
PEER = [sys.executable, HERE / "peers.py"]
RELU = "{match: y = Relu(x), replace: 'y = Max(x, 0)', expect: 1}"
# Each rule, and the two nodes of a block that it matches.
RULES = {
    "neg-sub": ("y = Neg(Sub(a, b))", "y = Sub(b, a)", "b{i} = Sub(a{i}, t{i}) c{i} = Neg(b{i})"),
    "hardswish": (
        "y = Mul(x, HardSigmoid(x, alpha=approx(0.1666667)))",
        "y = HardSwish(x)",
        "b{i} = HardSigmoid<alpha=0.16666667>(a{i}) c{i} = Mul(a{i}, b{i})",
    ),
}


def measure(commands, runs, output=None, exit_status=0):
    """For each command, the median seconds and the peak MiB of its largest process. The commands take turns."""
    seconds, peaks = {name: [] for name in commands}, dict.fromkeys(commands, 0)
    errors = subprocess.DEVNULL if exit_status else None
    for _ in range(runs):
        for name, command in commands.items():
            if output:
                output.unlink(missing_ok=True)
                os.sync()
            start = time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors).pid, 0)
            if os.waitstatus_to_exitcode(status) != exit_status:
                raise SystemExit(f"{name} failed")
            seconds[name].append(time.perf_counter() - start)
            peaks[name] = max(peaks[name], usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
    return {name: (statistics.median(seconds[name]), peaks[name]) for name in commands}


def show(title, results):
    print(f"\n| {title} | seconds | peak MiB |\n|---|--:|--:|")
    for name, (seconds, peak) in results.items():
        print(f"| {name} | {seconds:.2f} | {peak:,.0f} |", flush=True)


def elsewhere(function, *arguments):
    """A child inherits its parent's peak memory, so this process has to stay small."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def make(path, lines, width, weights=0, inputs="", constants=""):
    import numpy as np
    import onnx

    signature = f"g (float[1,{width}] t0{inputs}) => (float[1,{width}] t{len(lines)}) {constants}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {signature} {{ {" ".join(lines)} }}')
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{index}"
    for index in range(weights):
        values = np.random.default_rng(index).standard_normal((width, width), np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, f"w{index}"))
    onnx.save(model, path)


def count_nodes(path):
    import onnx

    return sum(node.op_type != "Constant" for node in onnx.load(path, load_external_data=False).graph.node)


def recipe(folder, rule):
    (folder / "r.yaml").write_text(f"version: 1\nsteps:\n  - rewrite: {rule}\n")
    return folder / "r.yaml"


def start(folder, _):
    model, out = HERE.parent / "models/detector.onnx", folder / "out.onnx"
    commands = {
        "`onnxrecipe --help`": [OURS, "--help"],
        "`apply fold_batchnorm`": [OURS, "apply", "fold_batchnorm", model, "-o", out],
        "`apply simplify`": [OURS, "apply", "simplify", model, "-o", out],
        "onnxslim": [SLIM, model, out],
        "onnxsim": [SIM, model, out],
    }
    show("A small model", measure(commands, 9, out))


def weights(folder, _):
    model, out = folder / "big.onnx", folder / "out.onnx"
    for number, width in ((24, 4096), (96, 2048)):
        lines = [f"t{index + 1} = MatMul(t{index}, w{index})" for index in range(number)]
        elsewhere(make, model, [*lines, f"t{number + 1} = Relu(t{number})"], width, number)
        commands = {
            "onnxrecipe": [OURS, "apply", recipe(folder, RELU), model, "-o", out],
            "GraphSurgeon": [*PEER, "graphsurgeon", model, out],
            "cp": ["cp", model, out],
        }
        show(f"One edit to {model.stat().st_size / 1e9:.1f} GB in {number} weights", measure(commands, 5, out))


def memory(folder, extra):
    model, out, width = folder / "big.onnx", folder / "out.onnx", 4096
    lines = [f"g{i} = Gemm(t{i}, w{i}) t{i + 1} = BatchNormalization(g{i}, k, k, k, k)" for i in range(16)]
    elsewhere(make, model, lines, width, 16, "", f"<float[{width}] k = {{{', '.join(['0.5'] * width)}}}>")
    commands = {
        f"`{name}`, 16 weights of 64 MiB": [OURS, "apply", name, model, "-o", out]
        for name in ("fold_batchnorm", "float16")
    }
    for detector in (path for path in extra if path.name.startswith("yolox")):
        batched = folder / "batched.onnx"
        subprocess.run([OURS, "apply", "set_batch", detector, "--set", "batch=8", "-o", batched], capture_output=True)
        commands["`float16`, YOLOX at batch 8"] = [OURS, "apply", "float16", batched, "-o", out, "--accept-doubts"]
    show("New weights and large checks", measure(commands, 1, out))


def growth(folder, _):
    """Graphs on which a careless pass is quadratic, each at two sizes."""
    branches = "then_branch = a () => (float[1,8] u{i}) {{ u{i} = Tanh(t{i}) }}, "
    branches += "else_branch = b () => (float[1,8] v{i}) {{ v{i} = Neg(t{i}) }}"
    kinds = {
        "Ifs that share a condition": (1_000, "t{j} = If(c) <" + branches + ">"),
        "readers of one tensor": (500, "r{i} = LeakyRelu<alpha={i}.5>(t0) t{j} = Add(t{i}, r{i})"),
        "equal readers of one tensor": (500, "r{i} = Tanh(t0) t{j} = Add(t{i}, r{i})"),
        "nodes without a duplicate": (25_000, "t{j} = Tanh(t{i})"),
    }
    commands = {}
    for kind, (smaller, line) in kinds.items():
        for size in (smaller, 4 * smaller):
            model = folder / f"{len(commands)}.onnx"
            elsewhere(make, model, [line.format(i=i, j=i + 1) for i in range(size)], 8, 0, ", bool c")
            commands[f"{size:,} {kind}"] = [OURS, "apply", "simplify", model, "-o", folder / "out.onnx"]
    show("`simplify` on", measure(commands, 1))


def nodes(folder, _):
    model, out = folder / "m.onnx", folder / "out.onnx"
    for name, (match, replace, pair) in RULES.items():
        path = recipe(folder, f"{{match: '{match}', replace: '{replace}', expect: {{min: 1}}}}")
        block = f"a{{i}} = Tanh(t{{i}}) {pair} t{{j}} = Relu(c{{i}})"
        for size in (10_000, 100_000):
            elsewhere(make, model, [block.format(i=i, j=i + 1) for i in range(size // 4)], 8)
            commands = {
                "onnxrecipe": [OURS, "apply", path, model, "-o", out],
                "onnxscript": [*PEER, "onnxscript", name, model, out],
            }
            show(f"{name}, {size:,} nodes", measure(commands, 5, out))


def targets(folder, _):
    """10,000 nodes in blocks of ten, of which four do not fit: a Split, a Neg, a HardSwish and a Pow."""
    block = (
        "a{i}, b{i} = Split<axis=1>(t{i}) c{i} = Neg(a{i}) d{i} = HardSwish(b{i}) e{i} = Concat<axis=1>(c{i}, d{i}) "
        "f{i} = Tanh(e{i}) g{i} = Pow(f{i}, two) h{i} = Add(g{i}, t{i}) k{i} = LAST(h{i}) m{i} = Mul(k{i}, two) "
        "t{j} = Tanh(m{i})"
    )
    for title, last, status in (("Lowered", "Sigmoid", 0), ("Refused for its 1,000 Cos nodes", "Cos", 1)):
        model, lines = folder / "m.onnx", [block.replace("LAST", last).format(i=i, j=i + 1) for i in range(1_000)]
        elsewhere(make, model, lines, 8, 0, "", "<float two = {2}>")
        command = [OURS, "apply", "small_npu", model, "-o", folder / "out.onnx"]
        show(title, measure({"`small_npu`, 10,000 nodes": command}, 3, exit_status=status))


def simplify(folder, extra):
    from huggingface_hub import hf_hub_download

    models = {path.stem: path for path in extra}
    models["MiniLM"] = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    models["Piper"] = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    print("\n| Model | nodes | after `simplify` | onnxslim | onnxsim | seconds: `simplify` | onnxslim | onnxsim |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    ratios = []
    for name, path in models.items():
        outputs = [folder / f"{each}.onnx" for each in ("ours", "slim", "sim")]
        commands = {
            "simplify": [OURS, "apply", "simplify", path, "-o", outputs[0]],
            "onnxslim": [SLIM, path, outputs[1]],
            "onnxsim": [SIM, path, outputs[2]],
        }
        try:
            seconds = [each for each, _ in measure(commands, 3).values()]
        except SystemExit as failure:
            print(f"| {name} | {failure} |")
            continue
        counts = " | ".join(f"{elsewhere(count_nodes, each):,}" for each in (path, *outputs))
        print(f"| {name} | {counts} | {' | '.join(f'{each:.2f}' for each in seconds)} |", flush=True)
        ratios.append([seconds[0] / each for each in seconds[1:]])
    slim, sim = map(statistics.median, zip(*ratios, strict=True))
    print(f"\nThe median of {len(ratios)} ratios: {slim:.2f} of onnxslim's time, and {sim:.2f} of onnxsim's.")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start, weights, memory, nodes, growth, targets, simplify)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--models", type=Path, nargs="*", default=[])
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory() as temporary:
            parts[part](Path(temporary), options.models)
