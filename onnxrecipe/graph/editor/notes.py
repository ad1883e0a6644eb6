"""Doc strings and metadata, which nearly every part of a model can have."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from onnxrecipe.graph import stash, walk
from onnxrecipe.graph.journal import Event
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import stars


def remove_doc_strings(model: Model) -> int:
    """Returns how many there were."""
    attributes = (attribute for node in model.nodes() for attribute in node.attributes.values())
    documented = [each for each in (model.ir, *_parts(model), *attributes) if each.doc_string]
    for each in documented:
        if isinstance(each, ir.serde.TensorProtoTensor):
            each.raw.ClearField("doc_string")
        else:
            each.doc_string = None
    if documented:
        model.journal.record(Event.HEADER)
    return len(documented)


def remove_inner_properties(model: Model, patterns: Sequence[str]) -> int:
    """Those whose keys fit, on all but the model itself. Returns how many there were."""
    removed = 0
    for each in _parts(model):
        for key in [key for key in each.metadata_props if key != stash.TYPE_KEY and stars.fits_any(patterns, key)]:
            del each.metadata_props[key]
            removed += 1
            if isinstance(each, ir.serde.TensorProtoTensor):
                each.raw.ClearField("metadata_props")  # those that stay are written from the map
    if removed:
        model.journal.record(Event.HEADER)
    return removed


def _parts(model: Model) -> Iterator[ir.Graph | ir.Node | ir.Value | ir.TensorProtocol]:
    for graph in model.graphs():
        yield from (graph, *graph, *walk.tensors(graph).values())
        yield from (value.const_value for value in graph.initializers.values() if value.const_value is not None)
        attributes = (attribute for node in graph for attribute in node.attributes.values())
        yield from (each.value for each in attributes if each.type == ir.AttributeType.TENSOR and not each.is_ref())
