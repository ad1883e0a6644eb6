"""A model in a form that an engine can be given: whole, or cut out of a graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, partial

import numpy as np
import onnx
import onnx_ir as ir
from onnx.helper import make_node

from onnxrecipe.analysis import constants, shapes
from onnxrecipe.analysis.inference import Inference
from onnxrecipe.errors import InputError
from onnxrecipe.files import protos, writing
from onnxrecipe.files.sources import InputFile
from onnxrecipe.files.store import Store
from onnxrecipe.graph import serialization, stash, walk
from onnxrecipe.graph.model import Declaration, Model
from onnxrecipe.spec import classes, dtypes, opsets
from onnxrecipe.spec.facts import Fact
from onnxrecipe.verification import lowering
from onnxrecipe.verification.judging import Results, Run
from onnxrecipe.verification.lowering import Lowering
from onnxrecipe.verification.runtime import Datum, Engine, Feed, Job, RunError, Runtime, Source
from onnxrecipe.verification.worker import Stored

_THROUGH_THE_PIPE = 16 << 20  # bytes of weights; more are read from files
_WIDELY_RUN = 21  # an opset. A later one is declared only where an op needs it, since onnxruntime lags behind onnx.
_AS_FLOAT = " as float32"


class Runnable:
    """It is tried in onnxruntime; then with its declared ops spelled out; then in onnx's reference evaluator."""

    def __init__(
        self, build: Callable[[bool], onnx.ModelProto], store: Store, declared: Collection[Declaration]
    ) -> None:
        self._build, self._store = cache(build), store
        self._has_declared_ops = any(each.body for each in declared)
        self._plugins = [each.op.name for each in declared if each.facts]
        self._inputs = {info.name for info in self._build(False).graph.input}
        self._job: Job | None = None  # that has loaded
        self._source: Source | None = None

    @property
    def engine(self) -> Engine | None:
        return self._job.engine if self._job else None

    def detach(self, among: int) -> bool:
        """Make now what an engine is to get, so that running needs nothing more of the model.

        So many are held at once. False if this one has more than its share of weights that are in no file to refer to.
        """
        assert not self._has_declared_ops
        room = _THROUGH_THE_PIPE // among
        skeleton, weights, size = _lightened(self._build(False), self._store, room)
        if size <= room:
            self._source = Source(self._store.inlined(skeleton, room + 1), weights)
        return self._source is not None

    def run(self, runtime: Runtime, feeds: Sequence[Feed], peaks: Sequence[int] = ()) -> list[list[Datum] | RunError]:
        fed = [self._own_part(feed) for feed in feeds]
        if self._job:
            return runtime.run(self._job, fed, peaks)
        failure = None
        for job in self._jobs(runtime):
            try:
                results = runtime.run(job, fed, peaks)
                if results and all(isinstance(each, RunError) and each.unsupported for each in results):
                    raise RunError(str(results[0]), loading=job.engine == "onnxruntime", unsupported=True)
            except RunError as error:
                # onnxruntime has schemas of its own for some plugins that it cannot run. The recipe's word counts.
                error.unsupported |= error.loading and any(name in str(error) for name in self._plugins)
                if job.engine == "onnxruntime" and not error.unsupported:
                    raise
                failure = failure or error
                continue
            self._job = job
            return results
        assert failure is not None
        raise failure

    def runner(self, runtime: Runtime, names: Sequence[str], fixed: Feed) -> Run:
        """`run`, with the outputs under these names, and with some inputs that every feed gets."""

        def run(given: Sequence[Feed]) -> list[Results | RunError]:
            results = self.run(runtime, [{**feed, **fixed} for feed in given])
            return [each if isinstance(each, RunError) else dict(zip(names, each, strict=True)) for each in results]

        return run

    def in_reference(self, runtime: Runtime, feed: Feed) -> list[Datum] | RunError:
        try:
            return runtime.run([*self._jobs(runtime)][-1], [self._own_part(feed)])[0]
        except RunError as error:
            return error

    def _jobs(self, runtime: Runtime) -> Iterator[Job]:
        build, store, made = self._build, self._store, self._source  # no `self`, so a job and its owner form no cycle

        def source(spell_out: bool) -> Source:
            return made or _source(build(spell_out), store, runtime)

        yield Job(partial(source, False), "onnxruntime")
        if self._has_declared_ops:
            yield Job(partial(source, True), "onnxruntime")
        if not _misleads_reference(self._build(self._has_declared_ops)):
            yield Job(partial(source, self._has_declared_ops), "reference")

    def _own_part(self, feed: Feed) -> Feed:
        widened = {name + _AS_FLOAT: name for name in feed if name + _AS_FLOAT in self._inputs}
        own = {name: datum for name, datum in feed.items() if name in self._inputs}
        return own | {name: np.asarray(feed[original], np.float32) for name, original in widened.items()}


def _source(proto: onnx.ModelProto, store: Store, runtime: Runtime) -> Source:
    skeleton, weights, size = _lightened(proto, store, _THROUGH_THE_PIPE)
    if size <= _THROUGH_THE_PIPE:
        return Source(store.inlined(skeleton, _THROUGH_THE_PIPE + 1), weights)
    path = runtime.folder / "model.onnx"
    try:
        writing.write(writing.model_files(skeleton, store, path, path.with_suffix(".data"), split=True))
    except InputError as error:  # a check that cannot be made for want of room must not pass as "not checked"
        error.hint = error.hint or "A check needs room in the temporary folder; TMPDIR names another."
        raise
    return Source(path, weights)


def _lightened(proto: onnx.ModelProto, store: Store, room: int) -> tuple[bytes, dict[str, Stored], int]:
    """A skeleton; the weights that were taken out, if all had over `room` bytes; and the bytes of the others."""
    skeleton = proto.SerializeToString()
    lazy = map(store.blob, protos.tensors(proto)) if store.marker.encode() in skeleton else ()
    size = sum(len(blob) for blob in lazy if blob)
    if size <= room:
        return skeleton, {}, size
    proto = onnx.ModelProto.FromString(skeleton)
    weights, saved = _take_out_weights(proto.graph, store)
    return proto.SerializeToString(), weights, size - saved


def _take_out_weights(proto: onnx.GraphProto, store: Store) -> tuple[dict[str, Stored], int]:
    """Large weights that lie in the user's files become inputs, so that nothing has to be copied for the engine.

    Returns where they lie, and how many bytes they have.
    """
    weights, saved, listed = {}, 0, {info.name for info in proto.input}
    for index, tensor in reversed(list(enumerate(proto.initializer))):
        blob, dtype = store.blob(tensor), ir.DataType(tensor.data_type)
        if blob and isinstance(blob.source, InputFile) and not blob.is_setting and dtype in dtypes.IN_NUMPY:
            weights[tensor.name] = str(blob.source.path), blob.offset, dtype.numpy().str, tuple(tensor.dims)
            saved += blob.length
            if tensor.name not in listed:
                proto.input.append(onnx.helper.make_tensor_value_info(tensor.name, dtype, tensor.dims))
            del proto.initializer[index]
    return weights, saved


def _misleads_reference(proto: onnx.ModelProto) -> bool:
    """The reference broadcasts as numpy does, though opsets before 7 align some operands otherwise."""
    if not any(not each.domain and each.version < opsets.OLDEST for each in proto.opset_import):
        return False
    nodes = (node for scope in protos.parts(proto)[0] for node in scope.node)
    return any(
        node.op_type == "PRelu" or {"broadcast", "axis"} <= {each.name for each in node.attribute} for node in nodes
    )


def whole(model: Model, branches: Mapping[ir.Node, bool]) -> Runnable:
    skeleton, rounds = serialization.skeleton(model), bool(constants.dtypes_in(model) & set(dtypes.HALVES))
    declared = [declaration for key, declaration in model.declared.items() if model.nodes_of([key])]
    draws = model.nodes_of([("", name) for name in (*classes.RANDOM, "Dropout")])

    def build(spell_out: bool) -> onnx.ModelProto:
        proto = onnx.ModelProto.FromString(skeleton)
        if rounds or spell_out or branches or draws:
            lower = Lowering(model, shapes.inference(model), rounds, spell_out, branches)
            lower.scope(model.graph, proto.graph)
            for function, function_proto in zip(model.ir.functions.values(), proto.functions, strict=True):
                lower.scope(function.graph, function_proto)
        _widen_ends(proto.graph)
        return proto

    return Runnable(build, model.store, declared)


def cut_out(
    model: Model,
    nodes: Sequence[ir.Node],
    inputs: Mapping[ir.Value, Fact],
    outputs: Sequence[ir.Value],
    inference: Inference,
    branches: Mapping[ir.Node, bool] | None = None,
    trap: tuple[ir.Node, bool] | None = None,
) -> Runnable:
    """A model of `nodes`, which are in order. What they read and is not among `inputs` has to be a weight.

    Its outputs have no declared types, so a changed one shows. It is good until the next edit.
    """
    read = dict.fromkeys([*outputs, *(value for node in nodes for value in walk.reads(node))])
    weights = [value for value in read if value.const_value is not None and value not in inputs]
    inner = [each for node in nodes for each in walk.with_inner_nodes(node)]
    calls = model.ir.functions and any(node.op_identifier() in model.ir.functions for node in inner)
    types = {fact.dtype for fact in inputs.values()} | constants.dtypes_of(inner, weights)

    def build(spell_out: bool) -> onnx.ModelProto:
        proto = _empty_model(model, inner)
        lower = Lowering(model, inference, not types.isdisjoint(dtypes.HALVES), spell_out, branches or {}, trap)
        proto.graph.node.extend(lower.nodes(nodes, (_serialised(node, inference) for node in nodes)))
        for value, fact in inputs.items():
            type_ = fact.to_proto(lambda dim: dim if isinstance(dim, int) else None)
            proto.graph.input.add(name=str(value.name), type=type_)
        proto.graph.initializer.extend(map(lowering.tensor, weights))
        made = {value for node in nodes if node.op_type != "Constant" for value in node.outputs}
        for index, value in enumerate(outputs):
            name, dtype = f"onnxrecipe result {index}", inference[value].dtype if types - dtypes.IN_NUMPY else None
            if dtype is not None and dtype not in dtypes.IN_NUMPY:
                proto.graph.node.append(make_node("Cast", [str(value.name)], [name], to=onnx.TensorProto.FLOAT))
            elif value in made:
                made.remove(value)  # it can be an output only once
                name = str(value.name)
            else:
                proto.graph.node.add(op_type="Identity", input=[str(value.name)], output=[name])
            proto.graph.output.add(name=name)
        for function in model.ir.functions.values() if calls else ():
            proto.functions.append(ir.serde.serialize_function(function))
            lower.scope(function.graph, proto.functions[-1])
        stash.restore(protos.parts(proto))
        _widen_ends(proto.graph)
        return proto

    declarations = (model.declaration_of(node) for node in inner) if model.declared else ()
    return Runnable(build, model.store, list(filter(None, declarations)))


def _empty_model(model: Model, nodes: Sequence[ir.Node]) -> onnx.ModelProto:
    opset = next((node.version for node in nodes if node.version), None) or model.opset() or _WIDELY_RUN
    if opset > _WIDELY_RUN and all(map(model.has_schema, nodes)):
        opset = max([_WIDELY_RUN, *(op.version for node in nodes if not node.domain and (op := model.op_of(node)))])
    imports = {node.domain: model.opset(node.domain) or 1 for node in nodes} | {**model.graph.opset_imports, "": opset}
    ir_version = min(model.ir.ir_version, opsets.ir_version_for(max(opset, _WIDELY_RUN)))
    proto = onnx.ModelProto(ir_version=max(ir_version, opsets.FIRST_IR_WITHOUT_LISTED_WEIGHTS))
    proto.opset_import.extend(onnx.helper.make_opsetid(*item) for item in imports.items())
    proto.graph.name = "part"
    return proto


def _serialised(node: ir.Node, inference: Inference) -> onnx.NodeProto:
    """In a function, with the attributes that its caller gives."""
    proto = ir.serde.serialize_node(node)
    if any(attribute.is_ref() for attribute in node.attributes.data.values()):
        proto.ClearField("attribute")
        proto.attribute.extend(map(ir.serde.serialize_attribute, inference.attributes_of(node).values()))
    return proto


def _widen_ends(proto: onnx.GraphProto) -> None:
    """Inputs and outputs of a type that numpy lacks, such as bfloat16, go in and out as float32."""
    weights = {weight.name for weight in proto.initializer}
    for is_input, infos in ((True, proto.input), (False, proto.output)):
        for info_proto in infos:
            name, dtype = info_proto.name, info_proto.type.tensor_type.elem_type
            if dtype and dtype not in dtypes.IN_NUMPY and name not in weights:
                info_proto.name, info_proto.type.tensor_type.elem_type = name + _AS_FLOAT, onnx.TensorProto.FLOAT
                if is_input:
                    proto.node.insert(0, make_node("Cast", [info_proto.name], [name], to=dtype))
                else:
                    proto.node.append(make_node("Cast", [name], [info_proto.name], to=onnx.TensorProto.FLOAT))
