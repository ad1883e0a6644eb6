"""Is the result a valid model? A fault that the input already had does not count against it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache

import onnx
import onnx_ir as ir

from onnxrecipe.analysis import libraries, shapes
from onnxrecipe.errors import Error, FitError, InputError, gist
from onnxrecipe.files import protos, wire
from onnxrecipe.graph import serialization, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import ops
from onnxrecipe.transforms import annotating

# onnx's checker misses some faults, such as a Reshape to another number of elements, and is silent
# after the first op that it does not know. Checking node by node finds those, but takes longer.
_NODE_BY_NODE_UP_TO = 20_000
_STALE_ANNOTATION = re.compile("inferred", re.IGNORECASE)  # as in "Inferred shape and existing shape differ"
_UNKNOWN_DOMAIN = "onnxrecipe.unknown"


def check(model: Model) -> list[str]:
    """The faults that the model shares with the input. Any other fault is raised."""
    original = cache(lambda: serialization.reopen(model, model.original))
    old_complaint = cache(lambda: _ask_checker(original()))
    complaint = _ask_checker(model)
    if _STALE_ANNOTATION.search(complaint) and complaint != old_complaint():
        annotating.refresh(model)
        complaint = _ask_checker(model)
    if _STALE_ANNOTATION.search(complaint) and complaint != old_complaint():
        annotating.withdraw(model, _inferred_by_onnx(model))
        complaint = _ask_checker(model)
    faults = {}
    if complaint or model.node_count() <= _NODE_BY_NODE_UP_TO:
        # A branch that is never taken may hold sizes that do not fit.
        faults = dict(_faults(model, [model.graph], by_checker=bool(complaint)))
    if faults:
        old = list(_faults(original(), original().graphs(), by_checker=True))
        known = {(node.op_type, sign) for node, fault in old for sign in (node.outputs[0].name, fault)}
        for node, fault in faults.items():
            if known.isdisjoint({(node.op_type, node.outputs[0].name), (node.op_type, fault)}):
                raise _blame(model, node, fault)
    if complaint and not old_complaint():
        places = (place for node, place in model.journal.origins.items() if node.name and node.name in complaint)
        raise FitError("the result would not be a valid model", next(places, None), details=[complaint])
    inherited = [f"{walk.title(node)}: {fault}" for node, fault in faults.items()]
    return inherited[:3] if inherited or not complaint else [complaint]


@contextmanager
def explaining_crashes(model: Model) -> Iterator[None]:
    """The input is not checked beforehand, since most faults do no harm. If one makes code fail, name it then."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        try:
            complaint = _ask_checker(serialization.reopen(model, model.original))
        except (ir.serde.SerdeError, TypeError, ValueError):
            complaint = "it holds names that are not text"
        if not complaint:
            raise
        raise InputError("the model is damaged", details=[complaint]) from error


def _blame(model: Model, node: ir.Node, fault: str) -> FitError:
    """An error at the recipe line that made `node`, or else the nearest new node before it."""
    suspects = reversed(list(walk.upstream(node.outputs)))
    origin = next((model.journal.origins[each] for each in suspects if each in model.journal.origins), None)
    inputs = ", ".join(str(fact) for fact in shapes.inputs_of(model, node) if fact is not None)
    return FitError(
        f"the result would not be valid at node {walk.title(node)}", origin, details=[fault, f"its inputs: {inputs}"]
    )


def _ask_checker(model: Model) -> str:
    """What onnx's full check has against the model."""
    try:
        onnx.checker.check_model(_for_onnx(model), full_check=True)
    except libraries.ONNX_ERRORS as error:
        return gist(error)
    return ""


def _inferred_by_onnx(model: Model) -> dict[str, list[int | None]]:
    """The shapes that onnx finds from the inputs alone. For a few ops they are not those that run."""
    proto = onnx.ModelProto.FromString(_for_onnx(model))
    for scope_proto in protos.parts(proto)[0]:
        scope_proto.ClearField("value_info")
        for info_proto in scope_proto.output if isinstance(scope_proto, onnx.GraphProto) else ():
            if info_proto.type.HasField("tensor_type"):
                info_proto.type.tensor_type.ClearField("shape")
    try:
        scopes = protos.parts(onnx.shape_inference.infer_shapes(proto))[0]
    except libraries.ONNX_ERRORS:
        return {}
    infos = (info for each in scopes if isinstance(each, onnx.GraphProto) for info in (*each.value_info, *each.output))
    return {info.name: [dim.dim_value or None for dim in info.type.tensor_type.shape.dim] for info in infos}


def _for_onnx(model: Model) -> bytes:
    data = serialization.skeleton(model)
    if any(_is_stray(model, ops.parse_name(name)) for name in model.op_counts()):
        proto = onnx.ModelProto.FromString(data)
        for scope in protos.parts(proto)[0]:
            for node_proto in scope.node:
                if _is_stray(model, (node_proto.domain, node_proto.op_type)):
                    node_proto.domain = _UNKNOWN_DOMAIN
        for imports in (proto.opset_import, *(function.opset_import for function in proto.functions)):
            imports.add(domain=_UNKNOWN_DOMAIN, version=1)
        data = proto.SerializeToString()
    return model.store.inlined(data, wire.LARGE)


def _is_stray(model: Model, key: ops.OpKey) -> bool:
    """Whether the op is in ONNX's own domain without being ONNX's: a retired op, or a runtime's plugin."""
    return not key[0] and ops.standard(key, model.opset() or 1) is None


def _faults(model: Model, with_shapes: Collection[ir.Graph], by_checker: bool) -> Iterator[tuple[ir.Node, str]]:
    context = onnx.checker.C.CheckerContext()
    context.ir_version = model.ir.ir_version
    context.opset_imports = dict(model.graph.opset_imports)
    for node in model.nodes():
        if not node.outputs:
            continue
        fault = shapes.outcome(model, node).conflict if node.graph in with_shapes else ""
        if by_checker and not fault and not walk.bodies(node) and not _is_stray(model, ops.key_of(node)):
            try:
                if node.op_type != "Constant" and not model.in_function(walk.home(node)):
                    onnx.checker.check_node(ir.serde.serialize_node(node), context)
            except onnx.checker.ValidationError as error:
                fault = re.sub(r" ==> Context.*", "", gist(error))
        if fault:
            yield node, fault
