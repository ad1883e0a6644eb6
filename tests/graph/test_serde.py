"""The shorter way of reading and writing gives what onnx-ir's own does."""

import onnx
import onnx_ir as ir
import pytest
from support import DETECTOR, LIGHT, REAL_MODELS, apply, graph, needs_shared, real

from onnxrecipe.files import protos
from onnxrecipe.graph import serde, stash


def assert_as_onnx_ir(proto):
    ours, theirs = serde.from_flat_proto(proto), ir.serde.deserialize_model(proto)
    written, parts = serde.to_proto(ours)
    assert written == ir.serde.serialize_model(ours) == ir.serde.serialize_model(theirs)
    assert parts == protos.parts(written)


def detailed():
    model = graph("""<ir_version: 11, opset_import: ["": 18, "chip": 1], doc_string: "about it">
        g (float[N,4] x) => (float[N,4] y, float[N,4] y, float[N,4] x, float w)
          <float w = {2}, float[N,4] clipped, float[] shaped, float[2] stray> {
          [first] clipped = Clip(x, , w)
          dropped, "" = Dropout(clipped)
          "", kept = chip.Both(dropped)
          shaped = LeakyRelu<alpha=0.5>(kept)
          documented = Neg(shaped)
          tagged = Neg(documented)
          y = Neg(tagged) }""")
    nodes = model.graph.node
    nodes[4].doc_string = model.graph.doc_string = "about it"
    nodes[5].metadata_props.add(key="k", value="v")
    nodes[6].overload = "other"
    model.graph.metadata_props.add(key="k", value="v")
    model.graph.value_info.add(name="documented", doc_string="no type")
    model.graph.value_info.add(name="tagged").metadata_props.add(key="k", value="v")
    return model


def test_every_detail_of_a_node_and_of_a_tensor(caplog):
    assert_as_onnx_ir(detailed())
    assert not caplog.records


def test_attributes_that_differ_in_any_way_stay_apart():
    model = graph("""g (float[4] x) => (float[4] y) {
        a = LeakyRelu<alpha=0.0>(x)  b = LeakyRelu<alpha=-0.0>(a)  c = LeakyRelu<alpha=0.0>(b)
        d = HardSigmoid<beta=0.0>(c)  y = LeakyRelu<alpha=0.0>(d) }""")
    model.graph.node[2].attribute[0].doc_string = "about it"
    written, _ = serde.to_proto(serde.from_flat_proto(model))
    assert [node.attribute[0].SerializeToString() for node in written.graph.node] == [
        node.attribute[0].SerializeToString() for node in model.graph.node
    ]


def test_onnx_has_no_field_of_a_node_that_is_not_looked_at():
    known = "input output name op_type domain overload attribute doc_string metadata_props device_configurations"
    assert set(onnx.NodeProto.DESCRIPTOR.fields_by_name) == set(known.split())


@pytest.mark.parametrize("path", [DETECTOR, *sorted(LIGHT.glob("*.onnx"))], ids=lambda path: path.stem)
def test_a_model_that_is_always_at_hand(path):
    assert_as_onnx_ir(onnx.load(path))


@needs_shared
def test_the_real_models():
    compared = 0
    for name in REAL_MODELS:
        parts = protos.parts(model := onnx.load(real(name)))
        stash.hide(parts)
        if len(parts.scopes) == 1 and serde.from_flat_proto(model):  # one has its nodes out of order
            assert_as_onnx_ir(model)
            compared += 1
    assert compared > len(REAL_MODELS) / 2


@pytest.mark.parametrize(
    "nodes",
    ["y = Neg(n) n = Neg(x)", "y = Neg(nowhere)", "n = Neg(x)", "y = Neg(x) y = Abs(x)", "x = Neg(x) y = Abs(x)"],
)
def test_nodes_that_are_out_of_order_or_amiss_are_left_to_onnx_ir(nodes):
    assert serde.from_flat_proto(graph(f"g (float[4] x) => (float[4] y) {{ {nodes} }}")) is None


def test_a_node_keeps_its_device():
    model = graph("g (float[4] x) => (float[4] y) { n = Neg(x) y = Abs(n) }", ir=11)
    model.configuration.add(name="pair", num_devices=2)
    placed = model.graph.node[0].device_configurations.add(configuration_id="pair", pipeline_stage=1)
    assert list(apply("- rename: {y: z}", model).graph.node[0].device_configurations) == [placed]


def test_an_output_without_a_name_is_left_to_onnx_ir():
    model = graph("g (float[4] x) => (float[4] y) { y = Clip(x, , ) }")
    model.graph.output.add(name="")
    assert serde.from_flat_proto(model) is None
