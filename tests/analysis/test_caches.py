"""After any edits, what the caches hold is what a model that was just opened gives."""

import contextlib

import numpy as np
import onnx_ir as ir
from hypothesis import given
from hypothesis import strategies as st
from support import examples, graph

from onnxrecipe import FitError
from onnxrecipe.analysis import constants, shapes
from onnxrecipe.graph import editor, serialization, value_info, walk
from onnxrecipe.graph.effects import KeptResults
from onnxrecipe.graph.fragment import Basis, Replacement
from onnxrecipe.spec import dims
from onnxrecipe.spec.facts import Fact
from onnxrecipe.transforms.builder import Builder
from onnxrecipe.transforms.opset import conversion

TEXT = """<ir_version: 8, opset_import: ["": 13, "local": 1, "acme": 1]>
g (float[N,4] x, bool flag, float[4] default = {1, 1, 1, 1}) => (float[] y, float[] z, float[] scanned)
    <float[4] w = {1, 2, 3, 4}, int64 n = {2}, bool yes = {1}> {
  k = Neg (w)
  kk = Add (k, w)
  a = Add (x, kk)
  s = Shape (a)
  r = Reshape (a, s)
  odd = acme.Thing (r)
  b = If (flag) <then_branch = t () => (float[] bt) { inner = Mul (r, k) bt = Relu (inner) },
                 else_branch = e () => (float[] be) { be = Sub (a, default) }>
  c = If (yes) <then_branch = t () => (float[] ct) { ct = local.outer (b) },
                else_branch = e () => (float[] ce) { ce = Abs (b) }>
  y = Loop (n, yes, c) <body = l (int64 i, bool go, float[] v) => (bool on, float[] next) {
    on = Identity (go) next = Add (v, kk) }>
  state, scanned = Scan (w, a) <num_scan_inputs = 1, body = sc (float[] sum, float[] row) => (float[] more, float[] o) {
    more = Add (sum, row) o = Tanh (row) }>
  f = local.inner (kk)
  z = Add (odd, f)
}
<domain: "local", opset_import: ["": 13, "local": 1]>
outer (p) => (q) { m = Relu (p) q = local.inner (m) }
<domain: "local", opset_import: ["": 13]>
inner (u) => (t) { two = Constant <value = float {2}> () h = Mul (u, two) t = Flatten <axis = 1> (h) }
"""
# Each makes a tensor from an old one.
BUILDS = [
    lambda builder, value: builder.op("Neg", value),
    lambda builder, value: builder.op("Unsqueeze", value, axes=[0]),
    lambda builder, value: builder.op("Cast", value, to="float64"),
    lambda builder, value: builder.op("Concat", value, value, axis=0),
    lambda builder, value: builder.op("NonZero", value),
    lambda builder, value: builder.op("Shape", value),
    lambda builder, value: builder.op("RandomUniformLike", value),
    lambda builder, value: builder.constant(np.float32([5, 6, 7, 8])),
    lambda builder, value: builder.constant(np.float32([[0.0], [-0.0]])),
    lambda builder, value: builder.constant(np.array(False)),
]


def tensors(model):
    return [value for each in model.graphs() for value in walk.tensors(each).values()]


def replace(model, pick):
    node = pick(list(model.nodes()))
    builder, old = Builder(model, node.graph), node.outputs[0]
    new = pick(BUILDS)(builder, pick([old, *filter(None, node.inputs)]))
    editor.replace(model, Replacement([node], builder, builder.with_copies({old: new}), KeptResults()))


def bypass(model, pick):
    node = pick([node for node in model.nodes() if any(node.inputs)])
    builder = Builder(model, node.graph)
    editor.splice(model, builder, builder.with_copies({node.outputs[0]: pick(list(filter(None, node.inputs)))}))


def replace_weight(model, pick):
    builder, old = (
        Builder(model),
        pick([each for each in model.graph.initializers.values() if not each.is_graph_input()]),
    )
    editor.splice(model, builder, {old: pick(BUILDS[-3:])(builder, old)})


def set_input(model, pick):
    node = pick([node for node in model.nodes() if any(node.inputs)])
    index, builder = pick([index for index, value in enumerate(node.inputs) if value]), Builder(model, node.graph)
    new = pick(BUILDS)(builder, node.inputs[index])
    editor.insert(model, builder, "new", node)
    editor.set_input(model, node, index, new)


def set_attribute(model, pick):
    editor.set_attribute(model, pick(model.nodes_of([("", "Flatten"), ("", "Concat")])), ir.AttrInt64("axis", 0))


def resize_input(model, pick):
    editor.annotate(model, model.graph.inputs[0], Fact(ir.DataType.FLOAT, pick([(3, 4), (dims.symbol("M"), 1), (4,)])))


def annotate_unknown_op(model, pick):
    value = pick(model.nodes_of([("acme", "Thing")])).outputs[0]
    editor.annotate(model, value, Fact(ir.DataType.FLOAT, pick([(2, 4), (1,)])))


def drop_defaults(model, pick):
    editor.set_interface(model, inputs=model.inputs)


def drop_output(model, pick):
    editor.set_interface(model, outputs=model.graph.outputs[1:] or None)
    editor.remove_all_dead(model)


def take_branch(model, pick):
    node = pick(model.nodes_of([("", "If")]))
    editor.inline_branch(model, node, pick(walk.bodies(node)), KeptResults(), Basis.IDENTITY)


def rename(model, pick):
    first, second = (pick(list(walk.tensors(model.graph).values())) for _ in range(2))
    editor.rename(model, {first: second.name, second: first.name})


def convert(model, pick):
    with contextlib.suppress(FitError):
        conversion.convert(model, 18)


EDITS = [replace, replace, bypass, set_input, set_input, set_attribute, resize_input, annotate_unknown_op]
EDITS += [replace_weight, drop_defaults, drop_output, take_branch, rename, convert]


def knowledge(model):
    """All that the caches and the index can tell. Unknown dims are numbered in the order in which they come up."""
    numbers, found = {}, {}
    for value in sorted(tensors(model), key=lambda value: value.name):
        fact = shapes.fact(model, value)
        unknowns = [each for dim in (*(fact.shape or ()), *(fact.data or ())) for each in dims.symbols(dim)]
        for each in filter(dims.is_unknown, unknowns):
            numbers.setdefault(each, dims.symbol(f"unknown {len(numbers)}"))
        try:
            values = repr(constants.read(model, value).tolist())
        except FitError:
            values = None
        facts = repr(fact.substitute(numbers)), constants.is_const(model, value), values
        found[value.name] = (*facts, model.use_count(value), str(value_info.declared(value)))
    by_op = {op: [node.outputs[0].name for node in model.nodes_of([("", op)])] for op in ("Neg", "Add", "If")}
    by_name = {name: model.find(name) is not None for name in found}
    return found, {op: sorted(names) for op, names in by_op.items()}, model.op_counts(), by_name


class NoChoiceError(Exception):
    pass


@examples(250)
@given(st.data())
def test_caches_follow_random_edits(data):
    def pick(choices):
        if not choices:
            raise NoChoiceError
        return choices[data.draw(st.integers(0, len(choices) - 1))]

    model = serialization.load(graph(TEXT))
    knowledge(model)
    for _ in range(data.draw(st.integers(1, 6))):
        with contextlib.suppress(NoChoiceError):
            pick(EDITS)(model, pick)
        for _ in range(data.draw(st.integers(0, 2))):  # so that the caches are partly filled at the next edit
            value = pick(tensors(model))
            shapes.fact(model, value)
            constants.is_const(model, value)
    fresh = serialization.reopen(model, serialization.skeleton(model))
    assert knowledge(model) == knowledge(fresh)
