"""From a file to a Model, and from a Model to a skeleton: a ModelProto whose large tensors point into the store."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
import onnx_ir as ir

from onnxrecipe.errors import InputError, gist
from onnxrecipe.files import protos, reading
from onnxrecipe.files.store import Store
from onnxrecipe.graph import editor, stash, value_info, walk
from onnxrecipe.graph.assumptions import Assumptions
from onnxrecipe.graph.header import Header
from onnxrecipe.graph.journal import Entry
from onnxrecipe.graph.model import Cache, Declaration, Model
from onnxrecipe.graph.references import References
from onnxrecipe.spec.ops import OpKey

logging.getLogger("onnx_ir").addHandler(logging.NullHandler())  # the checks here report that in the user's terms


def load(
    source: Path | onnx.ModelProto, declared: Mapping[OpKey, Declaration] | None = None, store: Store | None = None
) -> Model:
    """Open a model. `source` is never changed."""
    store = store or Store()
    proto, parts = reading.read(source, store)
    try:
        return _from_skeleton(proto, parts, store, declared or {})
    except (ir.serde.SerdeError, ValueError, TypeError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise InputError(f"{reading.title(source)} is not a valid ONNX model: {gist(cause)}") from None


def reopen(model: Model, earlier: bytes, store: Store | None = None) -> Model:
    """A new model from a skeleton that this one had."""
    proto = onnx.ModelProto.FromString(earlier)
    return _from_skeleton(proto, protos.parts(proto), store or model.store, model.declared)


def copy(model: Model) -> Model:
    """One to edit apart from it. What is assumed of the inputs and what was applied so far carries over."""
    new = reopen(model, skeleton(model), model.store.fork())
    inputs = {new.tensor(str(value.name)): model.assumptions.of_input(value) for value in model.inputs}
    new.assume(Assumptions(inputs, model.assumptions.stated))
    new.journal.recipes, new.journal.leaves_record = set(model.journal.recipes), model.journal.leaves_record
    for node in model.graph:
        for value in filter(value_info.is_trusted, node.outputs):
            editor.trust(new, new.tensor(str(value.name)))
    return new


def _from_skeleton(
    proto: onnx.ModelProto, parts: protos.Parts, store: Store, declared: Mapping[OpKey, Declaration]
) -> Model:
    original, header = proto.SerializeToString(), Header(proto)
    references, annotated = References(proto), stash.hide(parts)
    model = Model(ir.serde.deserialize_model(proto), header, references, store, original, declared)
    references.resolve(model.graph)
    imports = model.graph.opset_imports
    if "ai.onnx" in imports:  # the default domain's other name
        imports[""] = imports.pop("ai.onnx")
    for function in model.ir.functions.values():
        function.graph.meta[walk.FUNCTION] = function.name
    for graph in model.graphs():
        for name, weight in graph.initializers.items():
            if name not in annotated and not weight.is_graph_input() and not weight.is_graph_output():
                weight.type = weight.shape = None  # or onnx-ir would add an annotation for it
    editor.sort(model)
    return model


def skeleton(model: Model) -> bytes:
    """The model as it is now."""
    editor.tidy(model)
    cache = _Skeleton.of(model)
    if cache.data is None:
        proto = ir.serde.serialize_model(model.ir)
        stash.restore(protos.parts(proto))
        model.references.restore(proto, model.graph)
        model.header.restore(proto)
        cache.data = proto.SerializeToString()
    return cache.data


class _Skeleton(Cache):
    data: bytes | None = None

    def notice(self, entries: Sequence[Entry]) -> None:
        self.data = None
