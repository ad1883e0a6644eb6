"""`opset` against all that onnx has: its list of op versions, and its own test cases."""

import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator
from support import run

from onnxrecipe import FitError
from onnxrecipe.graph import serialization
from onnxrecipe.spec import classes, ops, opsets
from onnxrecipe.transforms.opset import conversion

REVIEWED = Path(__file__).with_name("reviewed_op_versions.txt")


def test_every_version_of_every_op_has_been_reviewed():
    rows = (line.split() for line in REVIEWED.read_text(encoding="utf-8").splitlines() if not line.startswith("#"))
    reviewed = {(name, int(version)) for name, *versions in rows for version in versions}
    known = {(each.name, each.since_version) for each in onnx.defs.get_all_schemas_with_history() if not each.domain}
    unread = ", ".join(f"{name} {version}" for name, version in sorted(known - reviewed))
    assert not unread, (
        f"onnx {onnx.__version__} has op versions that the converter may get wrong: {unread}.\n"
        "Compare the schema of each with the one before it: the text, the attributes, the inputs and the outputs.\n"
        "New types, and new settings whose default keeps the old meaning, need no code. For any other change, add an\n"
        "adapter or a table entry in onnxrecipe/transforms/opset/ and a case in test_opset_changes.py. If the op now\n"
        f"accepts more, guard the rules in recipes/ that match it. Then add the version to {REVIEWED.name}."
    )


def converted(model, opset):
    loaded = serialization.load(model)
    conversion.convert(loaded, opset)
    result = onnx.ModelProto.FromString(serialization.skeleton(loaded))
    loaded.store.read_into(result)
    return result


def as_array(item):
    return onnx.numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else item


def with_constant_settings(case):
    """The case's model with each tensor input but the first as a constant, as real models have their settings."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    model.ir_version = max(model.ir_version, opsets.FIRST_IR_WITHOUT_LISTED_WEIGHTS)
    values = (np.asarray(each) if isinstance(each, np.generic) else as_array(each) for each in case.data_sets[0][0])
    inputs = {info.name: value for info, value in zip(model.graph.input, values, strict=True)}
    for info in model.graph.input[1:]:
        if info.type.HasField("tensor_type"):
            model.graph.initializer.append(onnx.numpy_helper.from_array(inputs.pop(info.name), info.name))
            model.graph.input.remove(info)
    return model, inputs


def is_close(actual, expected):
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(is_close, actual, expected))
    actual, expected = np.asarray(actual), np.asarray(as_array(expected))
    if actual.shape != expected.shape or expected.dtype.kind in "OUSiub":
        return np.array_equal(actual, expected)
    tolerance = 1e-3 if expected.itemsize > 2 else 1e-2
    return np.allclose(actual.astype(complex), expected.astype(complex), tolerance, tolerance / 100, equal_nan=True)


def are_alike(actual, expected):
    """The outputs of a random op's case are one draw, which another run meets only by chance."""
    return [(each.dtype, each.shape) for each in actual] == [
        (each.dtype, each.shape) for each in map(as_array, expected)
    ]


def passes(model, inputs, case):
    """Whether either engine gives the expected outputs. Each lacks some ops and types, and has its faults."""
    agree = are_alike if case.model.graph.node[0].op_type in classes.RANDOM else is_close
    for engine in (run, lambda model, inputs: ReferenceEvaluator(model).run(None, inputs)):
        try:
            if agree(list(engine(model, inputs)), list(case.data_sets[0][1])):
                return True
        except Exception:
            continue
    return False


def verdicts(case):
    """To the oldest and the newest version of the case's op, and from the oldest up again."""
    model, inputs = with_constant_settings(case)
    [own] = [each.version for each in model.opset_import if not each.domain]
    versions = sorted({max(op.version, opsets.OLDEST) for op in ops.history(("", model.graph.node[0].op_type))})
    results = []
    for opset in (each for each in versions if each < own):
        try:
            oldest = converted(model, opset)
        except FitError:
            yield "refused"
        else:
            results += [oldest, converted(oldest, own)]
            break
    if versions[-1] > own:
        try:
            results.append(converted(model, versions[-1]))
        except FitError:
            yield "refused"
    for result in results:
        if not passes(result, inputs, case):
            yield "wrong" if passes(model, inputs, case) else "no judge"
        else:
            yield "right" if is_valid(result) or not is_valid(model) else "wrong"


def is_valid(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def test_the_single_node_cases_of_onnx_keep_their_outputs():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [case for case in collect_testcases() if [node.domain for node in case.model.graph.node] == [""]]
        found = [(case.name, verdict) for case in cases for verdict in verdicts(case)]
    assert [name for name, verdict in found if verdict == "wrong"] == []
    assert Counter(verdict for _, verdict in found)["right"] > 2000  # refusing everything would not be wrong either
