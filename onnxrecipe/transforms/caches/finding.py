"""A decoder's caches and its tokens, as the graph shows them."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

import onnx_ir as ir

from onnxrecipe.analysis import shapes
from onnxrecipe.errors import FitError
from onnxrecipe.graph import walk
from onnxrecipe.graph.effects import DecoderCache
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import classes, dims
from onnxrecipe.spec.dims import Dim

_CARRYING = {*classes.REARRANGING, "Cast"} - {"Expand", "Tile"}


def caches(model: Model) -> list[DecoderCache]:
    """Each output that is a float input with more joined to it. One that is only handed on does not grow."""
    found = []
    for output in model.graph.outputs:
        new = shapes.fact(model, output).shape or ()
        for source in _carried_inputs(model, output):
            old = shapes.fact(model, source)
            if old.dtype and old.dtype.is_floating_point() and old.shape and len(old.shape) == len(new):
                axes = [axis for axis, dim in enumerate(old.shape) if dim != new[axis]]
                found += [DecoderCache(str(source.name), str(output.name), axis) for axis in axes[-1:]]
    if not found:
        hint = "A decoder needs its past keys and values as inputs, and the present ones as outputs."
        hint = "Caches inside an If do not count: `freeze` its condition, and `fold`." if model.owners else hint
        raise FitError("the model has no cache: no output is an input with more joined to it", hint=hint)
    return found


def _carried_inputs(model: Model, output: ir.Value) -> Iterator[ir.Value]:
    ring = [output]
    for value in ring:  # grows
        node, index = value.producer(), value.index() or 0
        sources: Sequence[ir.Value | None] = ()
        if value.is_graph_input():
            yield value
        elif node and not node.domain and node.op_type in _CARRYING:
            sources = node.inputs if node.op_type == "Concat" else node.inputs[:1]
        elif node and "Attention" in node.op_type and index and (op := model.op_of(node)):  # it joins them itself
            pasts = [place for name, place in op.positions.items() if name in ("past", "past_key", "past_value")]
            sources = [each for place in pasts[index - 1 : index] for each in node.inputs[place : place + 1]]
        ring += [each for each in dict.fromkeys(sources) if each and each not in ring]


def length_of(model: Model, name: str, axis: int) -> Dim:
    return (shapes.fact(model, model.tensor(name)).shape or ())[axis]


def token_axes(model: Model, cache: DecoderCache, others: Container[str]) -> dict[str, int]:
    """The inputs that have a place for each new token, each with the axis. `others` are known to be none."""
    inputs = {str(each.name): shapes.fact(model, each).shape or () for each in model.inputs if each.name not in others}
    tokens = dims.tidy(length_of(model, cache.output, cache.axis) - length_of(model, cache.input, cache.axis))
    if not any(tokens in shape[1:] for shape in inputs.values()):
        tokens = next((shape[1] for shape in inputs.values() if len(shape) > 1), None)
    found = {name: shape.index(tokens, 1) for name, shape in inputs.items() if tokens in shape[1:]}
    if not found:
        raise FitError("no input has a dim for the new tokens")
    return found


def attentions(model: Model, caches_: Sequence[DecoderCache]) -> list[ir.Node]:
    """The Softmaxes and Attentions over the places of a cache."""
    totals = {length_of(model, each.output, each.axis) for each in caches_}
    pasts = {symbol for each in caches_ for symbol in dims.symbols(length_of(model, each.input, each.axis))}
    inputs, found = {model.tensor(each.input) for each in caches_}, []
    for node in model.nodes_of([("", "Softmax"), ("", "Attention")]):
        reads = walk.reads(node)
        tensor, axis = (reads[1], -2) if node.op_type == "Attention" else (reads[0], -1)  # its keys, or the scores
        keys = (shapes.fact(model, tensor).shape or ())[axis:][:1]
        if any(each in totals or pasts & dims.symbols(each) for each in keys) or not inputs.isdisjoint(reads):
            found.append(node)
    return found
