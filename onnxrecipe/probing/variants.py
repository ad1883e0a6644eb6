"""Small changes to a piece, as experiments: another setting, type, rank or size, or what a rule makes of it.

A change need not be valid. One that is not is never asked about.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from msgspec import Struct
from msgspec.structs import replace
from onnx import helper

from onnxrecipe.analysis import settings, shapes
from onnxrecipe.diagnosis.specimens import Specimen
from onnxrecipe.errors import Error
from onnxrecipe.execution.engines import Engine
from onnxrecipe.files import protos
from onnxrecipe.graph import serialization, walk
from onnxrecipe.inputs import values
from onnxrecipe.rewrite import engine
from onnxrecipe.rewrite.rule import Rule
from onnxrecipe.spec import classes, ops, opsets
from onnxrecipe.spec.dtypes import Array

SMALL_NUMBERS = (0, 1, 2, 3, 4, 5, 7, 9, 11, 13, 16, 32)  # that a setting may be limited to
SIZES = tuple(1 << power for power in range(3, 17))  # and a dim
_LAYER = 48  # channels
_USUAL_RANK, _SMALL, _LEAST_SIZE = 4, 16, 4
_FOR_EACH_AXIS = ("kernel_shape", "strides", "dilations", "output_padding", "scales", "sizes", "repeats")
_TRANSPOSING = {"transA": 0, "transB": 1}  # with the input that each is about
_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.INT32)


class Sketch(Struct, frozen=True):
    """A piece with fixed shapes, in a form that is easy to change."""

    origin: Specimen
    nodes: Sequence[onnx.NodeProto]
    arrays: Mapping[str, Array]  # its inputs and its weights
    fed: frozenset[str]
    outputs: Sequence[str]
    data: Sequence[str]  # the arrays that are no settings

    @classmethod
    def of(cls, piece: Specimen) -> Sketch:
        model, proto = piece.model, onnx.ModelProto.FromString(piece.program.skeleton.SerializeToString())
        model.store.read_into(proto)
        weights = {each.name: protos.to_array(each) for each in proto.graph.initializer}
        outputs = [info.name for info in proto.graph.output]
        given = ((node, name) for node in model.graph for name in setting_names(piece, node))
        held = [settings.stated(node, model.op_of(node)).get(name) for node, name in given]
        arrays = {**weights, **piece.feed}
        data = [name for name in arrays if model.find(name) not in held]
        return cls(piece, list(proto.graph.node), arrays, frozenset(piece.feed), outputs, data)

    def specimen(self) -> Specimen | None:
        """None if inference shows that it cannot run."""
        old, read = self.origin.program.skeleton, {name for node in self.nodes for name in node.input}
        feed = {name: np.asarray(each) for name, each in self.arrays.items() if name in self.fed and name in read}
        types = {name: helper.np_dtype_to_tensor_dtype(each.dtype) for name, each in feed.items()}
        inputs = [helper.make_tensor_value_info(name, types[name], each.shape) for name, each in feed.items()]
        weights = [
            protos.from_array(np.asarray(self.arrays[name]), name) for name in self.arrays if name in read - self.fed
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in self.outputs]
        graph = helper.make_graph(self.nodes, old.graph.name, inputs, outputs, weights)
        header = {"ir_version": max(old.ir_version, 4), "producer_name": old.producer_name}
        proto = helper.make_model(graph, opset_imports=old.opset_import, functions=old.functions, **header)
        with suppress(Error):
            model = serialization.load(proto)
            facts = [shapes.fact(model, value) for value in model.graph.outputs]
            is_sound = not any(shapes.outcome(model, node).conflict for node in model.graph)
            if (
                (feed or not self.origin.feed)
                and is_sound
                and all(fact.dtype and fact.shape is not None for fact in facts)
            ):
                for info, fact in zip(proto.graph.output, facts, strict=True):
                    info.type.CopyFrom(fact.to_proto())
                return Specimen(serialization.load(proto), feed, self.origin.engines)
        return None

    def with_op(self, index: int, op_type: str) -> Sketch:
        old = self.nodes[index]
        return self._with_node(index, helper.make_node(op_type, old.input, old.output, old.name))

    def with_setting(self, index: int, name: str, value: Any) -> Sketch:
        """An attribute or an input. None leaves it out."""
        node, arrays = onnx.NodeProto.FromString(self.nodes[index].SerializeToString()), dict(self.arrays)
        op = self.op(index)
        if (position := op.positions.get(name)) is None:
            kept = [each for each in node.attribute if each.name != name]
            node.ClearField("attribute")
            node.attribute.extend(kept if value is None else [*kept, helper.make_attribute(name, value)])
        else:
            inputs, old = [*node.input, *[""] * len(op.inputs)], arrays.get("".join(node.input[position:][:1]))
            inputs[position] = "" if value is None else f"{name} of {node.output[0]}"
            arrays |= (
                {} if value is None else {inputs[position]: np.array(value, np.int64 if old is None else old.dtype)}
            )
            while inputs and not inputs[-1]:
                inputs.pop()
            node.input[:] = inputs
        if node.op_type in classes.CONVOLUTION and np.ndim(arrays.get(weight := node.input[1], 0)) > 2:
            filters, channels, *kernel = arrays[weight].shape
            if name == "group" and node.op_type == "Conv" and np.ndim(arrays.get(node.input[0], 0)) > 2:
                channels, filters = arrays[node.input[0]].shape[1] // (value or 1), max(filters, value or 1)
                arrays |= {bias: np.resize(arrays[bias], filters) for bias in node.input[2:] if bias in arrays}
            arrays[weight] = np.resize(
                arrays[weight], (filters, channels, *((name == "kernel_shape" and value) or kernel))
            )
        if name in _TRANSPOSING and bool(value) != bool(setting(self.origin, self.origin.model.graph[index], name)):
            arrays |= {each: arrays[each].T for each in node.input[_TRANSPOSING[name] :][:1] if each in arrays}
        return replace(self._with_node(index, node), arrays=arrays)

    def with_data(self, change: Callable[[Array], Array]) -> Sketch:
        """Each array that is no setting."""
        return replace(self, arrays={**self.arrays, **{name: change(self.arrays[name]) for name in self.data}})

    def op(self, index: int) -> ops.Op:
        key = self.nodes[index].domain, self.nodes[index].op_type
        return self.origin.model.op(key) or ops.Op(*key, (), {}, ())

    def _with_node(self, index: int, node: onnx.NodeProto) -> Sketch:
        return replace(self, nodes=[*self.nodes[:index], node, *self.nodes[index + 1 :]])


class Variant(NamedTuple):
    specimen: Specimen
    is_bold: bool  # worth a call by itself. Any other is only there to decide between two explanations.


def of(piece: Specimen) -> Iterator[Variant]:
    """Each differs from the piece in one way, but for the plainest, which differs in all that it can."""
    if any(map(walk.bodies, piece.model.graph)):
        return
    sketch = Sketch.of(piece)
    if not all(sketch.arrays[name].size for name in sketch.data):
        return
    rank = max((sketch.arrays[name].ndim for name in sketch.fed), default=0)
    small = _smaller(sketch, _SMALL)
    bold = [_plainest(sketch), sketch, small, *_other_types(sketch), *_broadcasts(sketch), _behind(_before(sketch))]
    timid = [*_other_sizes(sketch), _before(sketch), _behind(sketch)]
    for position, name in enumerate(sorted(sketch.data, key=lambda name: name not in sketch.fed)):
        (bold if position else timid).append(replace(sketch, fed=sketch.fed ^ {name}))
    for other, at_front in itertools.product(range(1, 6), (True, False)):
        (bold if other in (_USUAL_RANK, max(rank - 2, 2)) else timid).append(_with_rank(sketch, other, at_front))
    for index, node in enumerate(piece.model.graph):
        stated = settings.stated(node, sketch.op(index))
        for name, value in _other_settings(piece, node):
            is_switch = value == 1 and setting(piece, node, name) == 0
            is_bold = name in stated or name == "axis" or is_switch
            (bold if is_bold else timid).append(sketch.with_setting(index, name, value))
    for each in (*bold, *timid):
        if specimen := each.specimen():
            yield Variant(specimen, any(each is other for other in bold))


def shorter(piece: Specimen) -> Specimen | None:
    """For a window that strides, with one place less along each axis. What is left over at the end then differs."""
    strides = (setting(piece, node, "strides") for node in piece.model.graph if "strides" in node.attributes)
    if all(max(each or [1]) == 1 for each in strides):
        return None
    sketch = Sketch.of(piece)
    fed = {name: each[(..., *[slice(-1)] * (each.ndim - 2))] for name, each in piece.feed.items() if each.ndim > 2}
    return replace(sketch, arrays={**sketch.arrays, **fed}).specimen()


def unshared(piece: Specimen) -> Specimen | None:
    """With an input of its own for each node; None if it has that already."""
    sketch = Sketch.of(piece)
    nodes, arrays, readers = [], dict(sketch.arrays), dict[str, int]()
    for index, node in enumerate(sketch.nodes):
        own = {
            name: f"{name} {index}"
            for name in sketch.fed
            if name in node.input and readers.setdefault(name, index) != index
        }
        nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
        nodes[-1].input[:] = [own.get(name, name) for name in node.input]
        arrays |= {new: np.roll(arrays[old], index) for old, new in own.items()}
    added = arrays.keys() - sketch.arrays.keys()
    return replace(sketch, nodes=nodes, arrays=arrays, fed=sketch.fed | added).specimen() if added else None


def on_tensor(piece: Specimen, value: ir.Value, op_type: str, inputs: int) -> Specimen:
    """One node of another op, on a tensor of the piece."""
    old, fact, rank = piece.program.skeleton, shapes.fact(piece.model, value), len(piece.tensors([value])[value].shape)
    attributes: dict[str, Any] = {"perm": list(range(rank))} if op_type == "Transpose" and rank else {}
    x, y = (helper.make_value_info(name, fact.to_proto()) for name in "xy")
    graph = helper.make_graph(
        [helper.make_node(op_type, ["x"] * inputs, ["y"], **attributes)], old.graph.name, [x], [y]
    )
    proto = helper.make_model(graph, opset_imports=old.opset_import, ir_version=old.ir_version)
    return Specimen(serialization.load(proto), {"x": piece.tensors([value])[value]}, piece.engines)


def one_layer(engines: Sequence[Engine]) -> Specimen:
    """Its weight is large enough to go to a data file."""
    shape, filters = (1, _LAYER, 4, 4), (_LAYER, _LAYER, 1, 1)
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in "xy")
    weight = protos.from_array(values.noise(_LAYER**2, 0).reshape(filters) / _LAYER, "w")
    node = helper.make_node("Conv", ["x", "w"], ["y"], kernel_shape=filters[2:])
    graph = helper.make_graph([node], "layer", [x], [y], [weight])
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=opsets.ir_version_for(11))
    return Specimen(serialization.load(proto), {"x": values.noise(math.prod(shape), 1).reshape(shape)}, engines)


def by_rules(piece: Specimen, rules: Sequence[Rule]) -> Iterator[Specimen]:
    """These are the forms that a target will turn to, so it matters most which of them work."""
    for rule in rules:
        with suppress(Error), np.errstate(all="ignore"):
            if engine.applies(piece.model, rule):
                model = piece.copy()
                if engine.rewrite(model, replace(rule, repeat=False), engine.Attempts("", False, False)):
                    yield piece.edited(model)


def _plainest(sketch: Sketch) -> Sketch:
    """With each setting at its default, small and in float32, as far as it stays valid."""
    model = sketch.origin.model
    changes: list[Callable[[Sketch], Sketch]] = [
        partial(Sketch.with_setting, index=index, name=name, value=None)
        for index, node in enumerate(model.graph)
        for name in optional_settings(node, sketch.op(index))
    ]
    changes += [partial(_smaller, most=_SMALL), lambda each: next(_other_types(each))]
    for change in changes:
        if (found := change(sketch).specimen()) and isinstance(found.expected, dict):
            sketch = change(sketch)
    return sketch


def optional_settings(node: ir.Node, op: ops.Op) -> list[str]:
    required = {*op.required_attributes, *(op.inputs[index].name for index in op.required_inputs)}
    return [name for name in settings.stated(node, op) if name not in required and not name.startswith("input ")]


def setting_names(piece: Specimen, node: ir.Node) -> list[str]:
    """Its attributes, also those that it leaves out; and its inputs that are numbers or lists."""
    op = piece.model.op_of(node)
    names = [*node.attributes, *(op.attributes if op else ()), *(list(op.positions)[1:] if op else ())]
    return [name for name in dict.fromkeys(names) if _is_plain(setting(piece, node, name))]


def setting(piece: Specimen, node: ir.Node, name: str) -> Any:
    try:
        return settings.value_of(piece.model, node, name)
    except Error:
        return None


def _is_plain(value: object) -> bool:
    return all(isinstance(each, int | float | str) for each in (value if isinstance(value, list) else [value]))


def choices(piece: Specimen, node: ir.Node, name: str) -> list[str]:
    """For an attribute that is text: the words that its schema quotes, or writes in capitals."""
    op = piece.model.op_of(node)
    text = op.schema.attributes[name].description if op and op.schema and name in op.schema.attributes else ""
    return list(dict.fromkeys(re.findall(r"(?<=[\"`])[a-z_]+(?=[\"`])|\b[A-Z_]{3,}\b", text)))


def _other_settings(piece: Specimen, node: ir.Node) -> Iterator[tuple[str, Any]]:
    op, rank = (
        piece.model.op_of(node),
        len(shapes.fact(piece.model, walk.reads(node)[0]).shape or ()) if node.inputs else 0,
    )
    yield from ((name, None) for name in (optional_settings(node, op) if op else ()))
    for name in setting_names(piece, node):
        value = setting(piece, node, name)
        others: Sequence[Any] = []
        if name == "axis":
            others = range(-1, rank)
        elif name == "axes":
            others = [
                *([axis] for axis in range(-1, rank)),
                list(range(2, rank)),
                [axis % max(rank, 1) for axis in value],
            ]
        elif name == "perm":
            others = [[*range(axis), axis + 1, axis, *range(axis + 2, rank)] for axis in range(rank - 1)]
        elif name == "group":  # the last is depthwise
            others = [1, 2, *(shapes.fact(piece.model, walk.reads(node)[0]).shape or ())[1:2]]
            others = [each for each in others if isinstance(each, int)]
        elif name in ops.TYPE_ATTRIBUTES:
            others = _TYPES
        elif isinstance(value, str):
            others = choices(piece, node, name)
        elif isinstance(value, int):
            others = [each for each in SMALL_NUMBERS if each < max(value, 2)]
        elif value and isinstance(value, list) and isinstance(value[0], int):
            others = [[min(each, most) for each in value] for most in SMALL_NUMBERS if most < max(value)]
            others = [*others, [max(value)] * len(value)]
        yield from ((name, other) for other in [*others, value] if other != [])  # the last one writes a default out


def _other_types(sketch: Sketch) -> Iterator[Sketch]:
    yield sketch.with_data(lambda array: array.astype(np.float32) if array.dtype.kind in "fiu" else array)
    yield sketch.with_data(lambda array: array.astype(np.int32) if array.dtype == np.int64 else array)


def _other_sizes(sketch: Sketch) -> Iterator[Sketch]:
    largest = max((size for array in sketch.arrays.values() for size in array.shape), default=0)
    for most in (each for each in SIZES if each < largest):
        yield _smaller(sketch, most)
    fed = {name: array[:1] for name, array in sketch.arrays.items() if name in sketch.fed and array.ndim > 1}
    yield replace(sketch, arrays={**sketch.arrays, **fed})


def _broadcasts(sketch: Sketch) -> Iterator[Sketch]:
    if not any(node.op_type in classes.BROADCASTING for node in sketch.nodes):
        return
    with suppress(ValueError):
        shape = np.broadcast_shapes(*(sketch.arrays[name].shape for name in sketch.data))
        yield sketch.with_data(lambda array: np.broadcast_to(array, shape))
    for name in sketch.data if len(sketch.data) > 1 else ():  # one number, or one for each channel or column
        array = sketch.arrays[name]
        for kept in None, array.ndim - 1, array.ndim - 3:
            cut = tuple(slice(None if axis == kept else 1) for axis in range(array.ndim))
            yield replace(sketch, arrays={**sketch.arrays, name: array[cut]})


def _smaller(sketch: Sketch, most: int) -> Sketch:
    """Dims that differ still do. Each keeps its remainder by 4, on which windows and packed channels depend."""
    sizes = {size: size for name in sketch.data for size in sketch.arrays[name].shape}
    for size in sorted((each for each in sizes if each > most), reverse=True):
        free = (each for each in range(most - (most - size) % 4, _LEAST_SIZE - 1, -4) if each not in sizes.values())
        sizes[size] = next(free, size)
    return sketch.with_data(lambda array: array[tuple(slice(sizes[size]) for size in array.shape)])


def _with_rank(sketch: Sketch, rank: int, at_front: bool) -> Sketch:
    """Axes are added or left out at one end, and the settings count from the other."""
    old = max((sketch.arrays[name].ndim for name in sketch.fed), default=0)
    more = rank - old

    def changed(array: Array) -> Array:
        if not at_front and array.ndim > max(-more, 0):
            return (
                array.reshape(array.shape + (1,) * more)
                if more > 0
                else array[tuple([slice(None)] * (array.ndim + more) + [0] * -more)]
            )
        if more > 0 and array.ndim == old:
            return array.reshape((1,) * more + array.shape)
        return np.asarray(array[(0,) * max(array.ndim - rank, 0)]) if at_front else array

    result = sketch.with_data(changed)
    for index, node in enumerate(sketch.origin.model.graph):
        for name in (
            each for each in setting_names(sketch.origin, node) if each in settings.stated(node, sketch.op(index))
        ):
            if (value := _for_rank(name, setting(sketch.origin, node, name), old, rank, at_front)) is not None:
                result = result.with_setting(index, name, value)
    return result


def _for_rank(name: str, value: Any, old: int, rank: int, at_front: bool) -> Any:
    """A setting that names axes, or has an entry for each; None for any other."""
    more = rank - old
    shift = more if at_front else 0

    def resized(entries: list[Any], neutral: int) -> list[Any]:
        if at_front:
            return [neutral] * more + entries[max(-more, 0) :]
        return entries[: len(entries) + more] + [neutral] * more

    if name in ("axis", "axes"):
        return (np.mod(value, max(old, 1)) + shift).tolist()
    if name == "perm":
        kept = [axis + shift for axis in value if 0 <= axis + shift < rank]
        return [*range(shift), *kept, *range(len(kept) + max(shift, 0), rank)]
    if name == "pads":
        return [*resized(value[: len(value) // 2], 0), *resized(value[len(value) // 2 :], 0)] or None
    if name in _FOR_EACH_AXIS:
        return resized(value, int(name != "output_padding")) or None
    return None


def _before(sketch: Sketch) -> Sketch:
    """With a node before each input. The piece itself gets the same values."""
    signed = [name for name in sketch.arrays if name in sketch.fed and sketch.arrays[name].dtype.kind in "fi"]
    before = [helper.make_node("Neg", [f"{name} negated"], [name]) for name in signed]
    arrays = {f"{name} negated" if name in signed else name: each for name, each in sketch.arrays.items()}
    arrays |= {f"{name} negated": -sketch.arrays[name] for name in signed}
    fed = sketch.fed.difference(signed) | {node.input[0] for node in before}
    return replace(sketch, nodes=[*before, *sketch.nodes], arrays=arrays, fed=fed)


def _behind(sketch: Sketch) -> Sketch:
    behind = [helper.make_node("Neg", [name], [f"{name} negated"]) for name in sketch.outputs]
    return replace(sketch, nodes=[*sketch.nodes, *behind], outputs=[node.output[0] for node in behind])
