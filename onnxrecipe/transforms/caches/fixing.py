"""The edit: pins the sizes, adds a mask and positions where they lack, and cuts each cache back to its length."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.analysis import shapes
from onnxrecipe.errors import FitError, count
from onnxrecipe.graph import editor, serialization, walk
from onnxrecipe.graph.effects import DecoderCache, FixedCaches
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dtypes
from onnxrecipe.spec.dims import DimSpec
from onnxrecipe.spec.facts import Fact
from onnxrecipe.transforms import annotating, inlining, interface
from onnxrecipe.transforms.builder import Builder
from onnxrecipe.transforms.caches import finding, positions
from onnxrecipe.transforms.resizing import repairs
from onnxrecipe.transforms.resizing.planning import Window
from onnxrecipe.transforms.resizing.request import Request


class Layout(Struct, frozen=True):
    length: int
    tokens: int
    batch: int
    mask: str  # the names of those inputs, which the model may lack
    positions: str
    window: Window


def fix(model: Model, layout: Layout) -> FixedCaches:
    if model.ir.functions:
        inlining.inline(model, None)
    caches = finding.caches(model)
    inputs = {str(value.name): shapes.fact(model, value) for value in model.inputs}
    if layout.mask in inputs and len(inputs[layout.mask].shape or ()) != 2:
        raise FitError(f'the mask "{layout.mask}" is {inputs[layout.mask]}, and not [batch, places]')
    token_axes = finding.token_axes(model, caches[0], {layout.mask, *(each.input for each in caches)})
    token_axes |= (
        {layout.positions: len(inputs[layout.positions].shape or ()) - 1} if layout.positions in inputs else {}
    )
    attentions = [] if layout.mask in inputs else finding.attentions(model, caches)
    if layout.mask not in inputs and not attentions:
        raise FitError(f'the model has no input "{layout.mask}", and no Softmax over its cache that one could go into')

    def request(length: int) -> Request:
        sizes = {each.input: (each.axis, length) for each in caches}
        sizes |= {name: (axis, layout.tokens) for name, axis in token_axes.items()}
        sizes |= {layout.mask: (1, length + layout.tokens)} if layout.mask in inputs else {}
        return Request(_with_sizes(inputs, sizes), {}, layout.batch, layout.window)

    shorter = None if layout.positions in inputs else serialization.copy(model)
    resized = repairs.resize(model, request(layout.length))
    notes = [f"{count(len(caches), 'cache')}", *(f"repaired {note}" for note in resized.notes)]
    if attentions:
        _add_mask(model, attentions, layout)
        notes.append(f"the new mask goes into {count(len(attentions), 'attention')}")
    if shorter:
        repairs.resize(shorter, request(layout.length - 1))
        notes.append(_add_positions(model, positions.uses(model, shorter, layout.length), layout))
    for cache in caches:
        _cut_back(model, cache, layout.length)
    editor.sort(model)
    annotating.refresh(model, resized=True)
    return FixedCaches(
        notes=notes,
        doubts=resized.doubts,
        hint="An export for one token may lack the causal mask that several need. Export it with dynamic dims.",
        caches=caches,
        token_axes=token_axes,
        mask=layout.mask,
        positions=layout.positions,
    )


def _with_sizes(inputs: Mapping[str, Fact], sizes: Mapping[str, tuple[int, int]]) -> dict[str, list[DimSpec]]:
    return {
        name: [size if each == axis else None for each in range(len(inputs[name].shape or ()))]
        for name, (axis, size) in sizes.items()
    }


def _new_input(model: Model, name: str, shape: tuple[int, ...]) -> ir.Value:
    if taken := model.find(name):
        editor.rename(model, {taken: model.index.fresh_name(name)})
    value = editor.new_input(model, name, Fact(ir.DataType.INT64, shape))
    editor.set_interface(model, inputs=[*model.graph.inputs, value])
    return value


def _add_mask(model: Model, attentions: Sequence[ir.Node], layout: Layout) -> None:
    """What it adds is finite, or a row of padding would give NaN, and the next layer would hand that on."""
    batch, places = layout.batch, layout.length + layout.tokens
    mask, biases = _new_input(model, layout.mask, (batch, places)), dict[object, ir.Value]()
    for node in attentions:
        builder, is_softmax = Builder(model), node.op_type == "Softmax"
        first = shapes.fact(model, walk.reads(node)[0])
        if first.dtype is None or not first.shape or not isinstance(first.shape[0], int):
            raise FitError(f"the new mask cannot go into node {walk.title(node)}, which reads {first}")
        low = np.array(-3e4 if first.dtype == ir.DataType.FLOAT16 else -1e30, first.dtype.numpy())
        # Older exports merge the batch and the heads. An Attention wants a row for each token.
        shape = (
            [first.shape[0], *[1] * (len(first.shape) - 2), places] if is_softmax else [batch, 1, layout.tokens, places]
        )
        if (key := (first.dtype, *shape)) not in biases:
            hidden = builder.op("Sub", np.ones((), low.dtype), builder.op("Cast", mask, to=dtypes.name(first.dtype)))
            rows = builder.op("Reshape", builder.op("Mul", hidden, low), [batch, 1, places])
            copies = int(np.prod(shape)) // (batch * places)
            rows = builder.op("Expand", rows, [batch, copies, places]) if copies > 1 else rows
            biases[key] = builder.op("Reshape", rows, shape)
        index = 0 if is_softmax else 3
        new, old = biases[key], node.inputs[index] if index < len(node.inputs) else None
        if old is not None:
            is_truth = shapes.fact(model, old).dtype == ir.DataType.BOOL
            new = builder.op("Where", old, new, low * 2) if is_truth else builder.op("Add", old, new)
        editor.insert(model, builder, layout.mask, node)
        editor.set_input(model, node, index, new)


def _add_positions(model: Model, uses: Sequence[positions.Use], layout: Layout) -> str:
    if not uses:
        return f'it needs no "{layout.positions}", since nothing counts from the length of the cache'
    if layout.batch > 1:
        message = f'the model has no input "{layout.positions}", and one can be added only for a batch of 1'
        raise FitError(message, hint="Export it with that input.")
    value = _new_input(model, layout.positions, (1, layout.tokens))
    for use in uses:
        if use.node.graph is not None:
            positions.rewire(model, use, value, layout.tokens)
    return f"the new positions go into {count(model.use_count(value), 'place')}"


def _cut_back(model: Model, cache: DecoderCache, length: int) -> None:
    old, builder = model.tensor(cache.output), Builder(model)
    size = finding.length_of(model, cache.output, cache.axis)
    if not isinstance(size, int) or size < length:
        raise FitError(f'the cache "{cache.output}" has {size} places, where {length} are to be kept')
    new = builder.op("Slice", old, starts=[size - length], ends=[size], axes=[cache.axis])
    editor.insert(model, builder, cache.output)
    editor.set_interface(model, outputs=[new if each is old else each for each in model.graph.outputs])
    annotating.for_interface(model, new)
    interface.rename_ends(model, {new: cache.output})
