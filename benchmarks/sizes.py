"""Counts how static exports take a new batch, a new size and a dynamic size, beside onnxslim.

    python benchmarks/sizes.py FOLDER...

A folder holds NAME.onnx, and NAME.CASE.npz with the inputs and outputs that its source gives at another size;
`exports.py` makes such a folder. A doubt is needless if accepting it gives the right result. Exits 1 if a result of
onnxrecipe is wrong without a doubt.
"""

import contextlib
import io
import json
import re
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import onnxslim

import onnxrecipe

OUTCOMES = ("right", "refused", "doubted", "needlessly doubted", "wrong")
TOLERANCE = 1e-3  # of an output's largest value


def reproduces(model, case):
    onnxruntime.set_default_logger_severity(4)  # onnxslim lowers it
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString())
        results = session.run(None, {each.name: case[each.name] for each in session.get_inputs()})
    except Exception:
        return False
    pairs = [(result, case[each.name]) for result, each in zip(results, session.get_outputs(), strict=True)]
    return all(a.shape == b.shape and np.abs(a - b).max() <= TOLERANCE * np.abs(b).max() for a, b in pairs)


def ours(path, shapes, case, first=()):
    """The outcome, and the `use` steps that the messages suggest."""
    with tempfile.TemporaryDirectory() as folder:
        recipe = Path(folder, "size.yaml")
        steps = [*first, f"shapes: {json.dumps({'inputs': shapes})}"]
        recipe.write_text("version: 1\nsteps:\n" + "".join(f"- {step}\n" for step in steps), encoding="utf-8")
        try:
            result = onnxrecipe.apply(recipe, path, dry_run=True, accept_doubts=True)
        except onnxrecipe.Error as error:
            outcome, said = "refused", str(error)
        else:
            said = " ".join(check.text for check in result.checks if check.evidence in ("doubt", "none"))
            if reproduces(result.model, case):
                outcome = "needlessly doubted" if said else "right"
            else:
                outcome = "doubted" if said else "wrong"
    return outcome, re.findall(r"`(use: .*?)`", said)


def slimmed(path, shapes, case):
    given = [f"{name}:{','.join(map(str, shape))}" for name, shape in shapes.items()]
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            model = onnxslim.slim(onnx.load(path), input_shapes=given)
    except Exception:
        return "refused"
    return "right" if reproduces(model, case) else "wrong"


def changes(path, case):
    """The kinds of change that a case can judge, each with its input shapes."""
    inputs = [each for each in onnx.load(path, load_external_data=False).graph.input if each.name in case]
    pairs = {
        each.name: list(zip((d.dim_value for d in each.type.tensor_type.shape.dim), case[each.name].shape, strict=True))
        for each in inputs
    }
    static = {name: [new for _, new in dims] for name, dims in pairs.items()}
    if all(old == new for dims in pairs.values() for old, new in dims[1:]):
        return {"batch": static}
    dynamic = {name: [new if old == new else f"d{old}_{new}" for old, new in dims] for name, dims in pairs.items()}
    return {"size": static, "dynamic size": dynamic}


def main(folders):
    counts = defaultdict(Counter)
    for file in sorted(each for folder in folders for each in Path(folder).glob("*.*.npz")):
        path, case = file.with_suffix("").with_suffix(".onnx"), dict(np.load(file))
        for kind, shapes in changes(path, case).items():
            alone, hints = ours(path, shapes, case)
            outcomes = {
                "onnxrecipe": alone,
                "with the recipe that it names": ours(path, shapes, case, hints)[0] if hints else alone,
                "onnxslim": slimmed(path, shapes, case),
            }
            print(file.stem, kind, *outcomes.values(), sep=", ", file=sys.stderr)
            for tool, outcome in outcomes.items():
                counts[kind, tool][outcome] += 1
    print(f"| Change | By | {' | '.join(OUTCOMES)} |\n|---|---|{'--:|' * len(OUTCOMES)}")
    for (kind, tool), count in sorted(counts.items(), key=lambda row: row[0][0].split()[::-1]):
        print(f"| {kind} | {tool} | {' | '.join(str(count[each]) for each in OUTCOMES)} |")
    return any(count["wrong"] for (_, tool), count in counts.items() if tool != "onnxslim")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
