"""A model in a form that onnxruntime can be given, whole or cut out of a graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir

from onnxrecipe.errors import FitError, InputError
from onnxrecipe.files import protos, writing
from onnxrecipe.files.store import Store
from onnxrecipe.graph import editor, serialization, stash, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import ops
from onnxrecipe.spec.facts import Fact
from onnxrecipe.spec.opsets import FIRST_IR_WITHOUT_LISTED_WEIGHTS
from onnxrecipe.verify.runtime import RunError, Runtime

Probe = Callable[[str, str], list[onnx.NodeProto]]  # nodes that sum up a tensor, given the names of both

_SEEDED = ops.RANDOM | {"Dropout"}
_MAX_BODY_DEPTH = 20


@dataclass(frozen=True)
class Runnable:
    proto: onnx.ModelProto  # a skeleton
    store: Store
    spelled_out: onnx.ModelProto | None = None  # with declared ops as their bodies, for a runtime that lacks them

    def run(self, runtime: Runtime, feeds: Sequence[Mapping[str, Any]]) -> list[list[Any]]:
        """The outputs for each feed. Random ops get one seed, so that two models draw the same numbers."""
        try:
            return self._run(self.proto, runtime, feeds)
        except RunError as error:
            if self.spelled_out is None or not error.unsupported:
                raise
            return self._run(self.spelled_out, runtime, feeds)

    def exposing(self, names: Sequence[str]) -> Runnable:
        def copy(proto: onnx.ModelProto) -> onnx.ModelProto:
            result = onnx.ModelProto.FromString(proto.SerializeToString())
            result.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
            return result

        return Runnable(copy(self.proto), self.store, self.spelled_out and copy(self.spelled_out))

    def probing(self, summaries: Mapping[str, str], probe: Probe) -> Runnable:
        def copy(proto: onnx.ModelProto) -> onnx.ModelProto:
            result = onnx.ModelProto.FromString(proto.SerializeToString())
            result.graph.ClearField("node")
            for node in proto.graph.node:  # each probe runs right after its node, so that no tensor has to be kept
                probes = (each for name in node.output if name in summaries for each in probe(name, summaries[name]))
                result.graph.node.extend([node, *probes])
            result.graph.output.extend(onnx.ValueInfoProto(name=name) for name in summaries.values())
            return result

        return Runnable(copy(self.proto), self.store, self.spelled_out and copy(self.spelled_out))

    def _run(self, proto: onnx.ModelProto, runtime: Runtime, feeds: Sequence[Mapping[str, Any]]) -> list[list[Any]]:
        opset = max((entry.version for entry in proto.opset_import if not entry.domain), default=0)
        for scope in protos.parts(proto)[0]:
            for node in scope.node:
                seedable = node.op_type in _SEEDED and not node.domain and (node.op_type != "Dropout" or opset >= 12)
                if seedable and not any(attribute.name == "seed" for attribute in node.attribute):
                    node.attribute.append(onnx.helper.make_attribute("seed", 1 if node.op_type == "Dropout" else 1.0))
        path = runtime.folder / "model.onnx"
        files = writing.model_files(proto.SerializeToString(), self.store, path, split=True)
        try:
            writing.write(files)
        except InputError as error:
            raise RunError(error.message, loading=True, unsupported=True) from None
        names = {info.name for info in proto.graph.input}
        return runtime.run(path, [{name: array for name, array in feed.items() if name in names} for feed in feeds])


def whole(model: Model) -> Runnable:
    proto = onnx.ModelProto.FromString(serialization.skeleton(model))
    expansions = {
        node.outputs[0].name: _nodes(model, [node], spell_out=True)
        for node in model.nodes_of(model.declared)
        if _body(model, node)
    }
    if not expansions:
        return Runnable(proto, model.store)
    other = onnx.ModelProto.FromString(proto.SerializeToString())
    for scope in protos.parts(other)[0]:
        nodes = [
            each for node in scope.node for each in expansions.get(node.output[0] if node.output else None, [node])
        ]
        scope.ClearField("node")
        scope.node.extend(nodes)
    return Runnable(proto, model.store, other)


def cut_out(
    model: Model,
    nodes: Sequence[ir.Node],
    inputs: Mapping[ir.Value, Fact],
    weights: Collection[ir.Value],
    outputs: Sequence[ir.Value],
) -> Runnable:
    """A model of `nodes`, which are in order. Its outputs have no declared types, so a changed one shows."""

    def build(spell_out: bool) -> onnx.ModelProto:
        imports = {node.domain: model.opset(node.domain) or 1 for node in nodes} | dict(model.graph.opset_imports)
        proto = onnx.ModelProto(ir_version=max(model.ir.ir_version, FIRST_IR_WITHOUT_LISTED_WEIGHTS))
        proto.opset_import.extend(
            onnx.helper.make_opsetid(*item) for item in ({"": model.opset() or 13} | imports).items()
        )
        graph = proto.graph
        proto.graph.name = "match"
        graph.node.extend(_nodes(model, nodes, spell_out))
        graph.input.extend(
            onnx.helper.make_value_info(
                str(value.name), fact.to_proto(lambda dim: dim if isinstance(dim, int) else None)
            )
            for value, fact in inputs.items()
        )
        graph.initializer.extend(map(_tensor, weights))
        for index, value in enumerate(outputs):
            graph.node.add(op_type="Identity", input=[str(value.name)], output=[f"onnxrecipe result {index}"])
            graph.output.add(name=f"onnxrecipe result {index}")
        if any(node.op_identifier() in model.ir.functions for node in nodes):
            proto.functions.extend(map(ir.serde.serialize_function, model.ir.functions.values()))
        stash.restore(proto)
        return proto

    return Runnable(build(False), model.store, build(True) if any(_body(model, node) for node in nodes) else None)


def _tensor(value: ir.Value) -> onnx.TensorProto:
    assert value.const_value is not None
    proto = ir.serde.serialize_tensor(value.const_value)
    proto.name = str(value.name)
    return proto


def _body(model: Model, node: ir.Node) -> Any:
    declaration = model.declaration_of(node)
    return declaration and declaration.body


def _nodes(model: Model, nodes: Iterable[ir.Node], spell_out: bool, depth: int = 0) -> list[onnx.NodeProto]:
    made = []
    for node in nodes:
        body = _body(model, node) if spell_out and depth < _MAX_BODY_DEPTH else None
        if body is None:
            made.append(ir.serde.serialize_node(node))
            continue
        fragment = None
        try:
            fragment, results = body(model, node)
            editor.assign_names(model, fragment, "onnxrecipe body")
            made += [
                onnx.helper.make_node("Constant", [], [str(each.name)], value=_tensor(each))
                for each in fragment.constants
            ]
            made += _nodes(model, fragment.nodes, spell_out, depth + 1)
            pairs = zip(results, node.outputs, strict=False)
            made += [onnx.helper.make_node("Identity", [str(new.name)], [old.name]) for new, old in pairs if old.name]
        except FitError as error:
            error.details.append(f"in the body of {node.op_type}, for node {walk.title(node)}")
            raise
        finally:
            if fragment:
                fragment.discard()
    return made
