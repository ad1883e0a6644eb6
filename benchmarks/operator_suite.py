"""Holds onnxrecipe against tests that others wrote: every case of onnx's operator suite.

    python benchmarks/operator_suite.py [WORD]      # only the cases whose names hold WORD

Each case is tried as it is, and again with every input but the first made a constant, which is how
real models have their settings and what wakes the rules up. Exits 1 if anything comes out wrong.
"""

import sys
import warnings
from collections import Counter, defaultdict

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

from onnxrecipe import Error
from onnxrecipe.analysis import shapes
from onnxrecipe.checks.verifier import Options
from onnxrecipe.commands import applying
from onnxrecipe.execution.process import Worker
from onnxrecipe.graph import editor, serialization, value_info
from onnxrecipe.spec import dims, facts


def as_array(item):
    if isinstance(item, onnx.TensorProto):
        return onnx.numpy_helper.to_array(item)
    return np.asarray(item) if isinstance(item, np.generic) else item


def with_constants(model, inputs, first):
    """The model with its tensor inputs from `first` on as initializers, and the inputs that are left."""
    model, left = onnx.ModelProto.FromString(model.SerializeToString()), dict(inputs)
    model.ir_version = max(model.ir_version, 4)
    for info in list(model.graph.input)[first:]:
        if info.type.HasField("tensor_type"):
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(left.pop(info.name)), info.name))
            model.graph.input.remove(info)
    return model, left


def same(actual, expected, case):
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(same(a, b, case) for a, b in zip(actual, expected, strict=True))
    if expected is None or actual is None:
        return actual is expected
    actual, expected = np.asarray(actual), np.asarray(as_array(expected))
    if actual.shape != expected.shape or expected.dtype.kind in "OUSiub":
        return actual.shape == expected.shape and bool(np.all(actual == expected))
    precision = max(case.rtol, 1e-3 if expected.itemsize > 2 else 1e-2)
    with np.errstate(all="ignore"):
        return np.allclose(
            actual.astype(complex), expected.astype(complex), precision, max(case.atol, precision / 100), equal_nan=True
        )


def in_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def in_reference(model, inputs):
    return ReferenceEvaluator(model).run(None, inputs)


def passes(engine, model, inputs, expected, case):
    try:
        return same(list(engine(model, inputs)), list(expected), case)
    except Exception:
        return False


def load_and_save(model):
    loaded = serialization.load(model)
    saved = onnx.ModelProto.FromString(serialization.skeleton(loaded))
    loaded.store.read_into(saved)
    return "right" if onnx.printer.to_text(saved) == onnx.printer.to_text(model) else "wrong"


def inference(model, expected, dynamic):
    """With `dynamic`, each dim of the inputs is a symbol while inference runs."""
    loaded, sizes = serialization.load(model), {}
    for value in loaded.inputs if dynamic else ():
        fact = value_info.declared(value)
        if fact.is_static:
            shape = tuple(dims.symbol(f"{value.name} {axis}") if size else 0 for axis, size in enumerate(fact.shape))
            editor.annotate(loaded, value, fact._replace(shape=shape))
            sizes |= dict(zip(shapes.fact(loaded, value).shape, fact.shape, strict=True))
    verdict = "right"
    for value, array in zip(loaded.graph.outputs, map(as_array, expected), strict=True):
        fact = shapes.fact(loaded, value).substitute(sizes)
        if isinstance(array, np.ndarray) and fact.container is None:
            truth = facts.of_array(array)
            if fact.contradicts(truth) or (
                fact.is_concrete and not np.allclose(fact.array(), array, 1e-3, equal_nan=True)
            ):
                return "wrong"
            verdict = verdict if fact.is_static else "unknown"
    return "wrong" if any(shapes.outcome(loaded, node).conflict for node in loaded.graph) else verdict


def recipe(loaded, worker, model, inputs, expected, case):
    """Judged by an engine that gets the original right."""
    try:
        result = applying.run(loaded, model, None, Options("rules"), worker)
    except Error:
        return "refused"
    if not result.changed:
        return "unchanged"
    for engine in (in_onnxruntime, in_reference):
        if passes(engine, result.model, inputs, expected, case):
            return "right"
    judges = [engine for engine in (in_onnxruntime, in_reference) if passes(engine, model, inputs, expected, case)]
    return "wrong" if judges else "no judge"


def main(word=""):
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)
    cases = [case for case in collect_testcases() if word in case.name]
    simplify = applying.load_recipe("simplify", {})
    counts, notable = defaultdict(Counter), defaultdict(list)
    with Worker() as worker:
        for case in cases:
            values, expected = case.data_sets[0]
            inputs = {info.name: as_array(value) for info, value in zip(case.model.graph.input, values, strict=True)}
            settled, left = with_constants(case.model, inputs, 1)
            verdicts = {
                "load and save": load_and_save(case.model),
                "inference": inference(case.model, expected, dynamic=False),
                "inference, settings constant": inference(settled, expected, dynamic=False),
                "inference, dims symbolic": inference(settled, expected, dynamic=True),
                "simplify": recipe(simplify, worker, case.model, inputs, expected, case),
                "simplify, settings constant": recipe(simplify, worker, settled, left, expected, case),
                "simplify, all constant": recipe(
                    simplify, worker, *with_constants(case.model, inputs, 0), expected, case
                ),
            }
            for trial, verdict in verdicts.items():
                counts[trial][verdict] += 1
                if verdict in ("wrong", "refused"):
                    notable[f"{verdict}: {trial}"].append(case.name)
    print(f"onnx {onnx.__version__}, {len(cases)} cases")
    for trial, verdicts in counts.items():
        print(f"{trial:30}", ", ".join(f"{number} {verdict}" for verdict, number in verdicts.most_common()))
    for title, names in notable.items():
        print(f"{title}: {' '.join(names)}")
    return int(any(title.startswith("wrong") for title in notable))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
