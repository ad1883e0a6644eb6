"""Is the result a valid model? A fault that the input already had does not count against it."""

from __future__ import annotations

import re
from collections.abc import Iterator

import onnx
import onnx_ir as ir

from onnxrecipe.errors import FitError, gist
from onnxrecipe.graph import carry, edit, ops, walk, wire
from onnxrecipe.graph.model import Model, home

# onnx's checker misses some faults, such as a Reshape to another number of elements, and is silent
# after the first op that it does not know. Checking node by node finds those, but takes longer.
_NODE_BY_NODE_UP_TO = 20_000
_UNKNOWN_DOMAIN = "onnxrecipe.unknown"


def checked(model: Model) -> tuple[bytes, list[str]]:
    """The model's skeleton, and the faults that it shares with the input. Any other fault is raised."""
    proto = model.to_proto()
    complaint = _ask_checker(model, proto)
    if "nferred" in complaint:  # "Inferred shape and existing shape differ", and its kin
        edit.refresh_annotations(model)
        proto = model.to_proto()
        complaint = _ask_checker(model, proto)
    skeleton = proto.SerializeToString()
    faults = dict(_faults(model, bool(complaint))) if complaint or model.node_count() <= _NODE_BY_NODE_UP_TO else {}
    if not complaint and not faults:
        return skeleton, []

    before = Model(onnx.ModelProto.FromString(model.original), model.store)
    before.declared = model.declared
    old = [(node.op_type, node.outputs[0].name, fault) for node, fault in _faults(before, True)]
    for node, fault in faults.items():
        if not any(op == node.op_type and (name == node.outputs[0].name or text == fault) for op, name, text in old):
            raise _blame(model, node, fault)
    old_complaint = complaint and _ask_checker(before, before.to_proto())
    if complaint and not old_complaint:
        culprit = next((node for node in model.origins if node.graph is not None and str(node.name) in complaint), None)
        raise FitError(
            "the result would not be a valid model",
            model.origins.get(culprit) if culprit else None,
            details=[complaint],
        )
    return skeleton, [f"{walk.label(node)}: {fault}" for node, fault in faults.items()][:3] or [complaint]


def _blame(model: Model, node: ir.Node, fault: str) -> FitError:
    """An error at the recipe line that made `node`, or else the nearest new node before it."""
    suspects = reversed(list(walk.upstream(node.outputs, lambda _: False)))
    origin = next((model.origins[each] for each in suspects if each in model.origins), None)
    inputs = ", ".join(str(fact) for fact in model.facts.inputs_of(node) if fact is not None)
    return FitError(
        f"the result would not be valid at node {walk.label(node)}", origin, details=[fault, f"its inputs: {inputs}"]
    )


def _ask_checker(model: Model, proto: onnx.ModelProto) -> str:
    """What onnx's full check has against a skeleton."""
    if any(_is_stray(model, ops.parse_name(name)) for name in model.op_counts()):
        proto = onnx.ModelProto.FromString(proto.SerializeToString())
        for scope in carry.parts(proto)[0]:
            for node in scope.node:
                if _is_stray(model, (node.domain, node.op_type)):
                    node.domain = _UNKNOWN_DOMAIN
        for imports in (proto.opset_import, *(function.opset_import for function in proto.functions)):
            imports.add(domain=_UNKNOWN_DOMAIN, version=1)
    data = proto.SerializeToString()
    try:
        onnx.checker.check_model(
            model.store.inlined(data, wire.LARGE) if model.store.has_external else data, full_check=True
        )
    except (
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
        ValueError,
        RuntimeError,
        IndexError,
    ) as error:
        return gist(error)
    return ""


def _is_stray(model: Model, key: ops.OpKey) -> bool:
    """Whether the op is in ONNX's own domain without being ONNX's: a retired op, or a runtime's plugin."""
    return not key[0] and ops.standard(key, model.opset() or 1) is None


def _faults(model: Model, by_checker: bool) -> Iterator[tuple[ir.Node, str]]:
    context = onnx.checker.C.CheckerContext()
    context.ir_version = model.ir.ir_version
    context.opset_imports = dict(model.graph.opset_imports)
    for node in model.nodes():
        if not node.outputs:
            continue
        # A branch that is never taken may hold sizes that do not fit.
        fault = model.facts.outcome(node).conflict if home(node) is model.graph else ""
        if by_checker and not fault and not walk.bodies(node) and not _is_stray(model, ops.key_of(node)):
            try:
                if node.op_type != "Constant" and model.root_of(home(node)) is model.graph:
                    onnx.checker.check_node(ir.serde.serialize_node(node), context)
            except onnx.checker.ValidationError as error:
                fault = re.sub(r" ==> Context.*", "", gist(error))
        if fault:
            yield node, fault
