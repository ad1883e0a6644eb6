"""How many ops lower to a small core, by the float32 cases of onnx's operator suite.

    python benchmarks/core.py [OP...]

Every input but the first is a constant. An op counts if one of its cases lowers, and gives the suite's own results in
onnxruntime or in onnx's reference. Exits 1 if any comes out wrong.
"""

import sys
import warnings
from collections import defaultdict

import numpy as np
import onnxruntime
from onnx.backend.test.case.node import collect_testcases
from operator_suite import as_array, in_onnxruntime, in_reference, passes, with_constants

from onnxrecipe import Error
from onnxrecipe.checks.verifier import Options
from onnxrecipe.commands import applying
from onnxrecipe.execution.process import Worker

CORE = """Conv MatMul Add Sub Mul Div Sqrt Exp Log Erf Tanh Sigmoid Relu Abs Floor Sin Cos Max Min Greater Less Equal
    Where Cast ReduceSum ReduceMax ArgMax MaxPool AveragePool Reshape Transpose Concat Slice Pad Gather
    Expand""".split()


def plain_op(case):
    """That of a case with one node, whose first input is a tensor of float32."""
    nodes, values = case.model.graph.node, case.data_sets[0][0]
    first = as_array(values[0]) if values else None
    is_plain = len(nodes) == 1 and isinstance(first, np.ndarray) and first.dtype == np.float32
    is_training = is_plain and ("training" in nodes[0].domain or "training" in case.name)
    return nodes[0].op_type if is_plain and not is_training and not case.name.endswith("_expanded") else None


def verdict(recipe, worker, case):
    values, expected = case.data_sets[0]
    inputs = {info.name: as_array(value) for info, value in zip(case.model.graph.input, values, strict=True)}
    model, left = with_constants(case.model, inputs, 1)
    try:
        result = applying.run(recipe, model, None, Options("rules"), worker)
    except Error as error:
        return "refused", error.lines()
    engines = in_onnxruntime, in_reference
    if any(passes(engine, result.model, left, expected, case) for engine in engines):
        return "right", []
    return "wrong" if any(passes(engine, model, left, expected, case) for engine in engines) else "no judge", []


def main(*chosen):
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)
    recipe = applying.load_recipe({"version": 1, "steps": [{"target": {"ops": CORE}}]}, {})
    found = defaultdict(lambda: defaultdict(list))
    with Worker() as worker:
        for case in collect_testcases():
            if (op := plain_op(case)) and op not in CORE and (op in chosen or not chosen):
                word, lines = verdict(recipe, worker, case)
                found[op][word].append(case.name)
                if chosen and lines:
                    print(case.name, *lines, sep="\n  ")
    lowered = sorted(op for op in found if found[op]["right"])
    partly = [
        f"{op} ({len(found[op]['right'])} of {sum(map(len, found[op].values()))})"
        for op in lowered
        if found[op]["refused"]
    ]
    wrong = [name for cases in found.values() for name in cases["wrong"]]
    print(f"{len(lowered)} of {len(found)} ops lower; {len(lowered) - len(partly)} of them in all their cases")
    print("only in some:", ", ".join(partly))
    print("in none:", " ".join(sorted(found.keys() - lowered)))
    print("wrong:", " ".join(wrong) or "none")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
