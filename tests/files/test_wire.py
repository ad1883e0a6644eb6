"""The lazy reader against the protobuf library, on damaged files too."""

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st
from support import examples

from onnxrecipe.files import reading, wire
from onnxrecipe.files.store import Store


@st.composite
def weighty_models(draw):
    """Weights wherever a model can hold them, in raw and in typed fields."""

    def tensor():
        values = np.arange(draw(st.sampled_from([0, 3, 16, 40])), dtype=draw(st.sampled_from(["f4", "f8", "i8"])))
        kind = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
        raw = draw(st.booleans())
        made = onnx.helper.make_tensor("w", kind, values.shape, values.tobytes() if raw else values, raw)
        made.MergeFrom(onnx.TensorProto(**draw(st.sampled_from([{}, {"doc_string": "after"}, {"data_location": 0}]))))
        return made

    def nested(depth):
        nodes = [onnx.helper.make_node("Constant", [], ["c"], value=tensor())]
        nodes += [onnx.helper.make_node("If", [], [], then_branch=nested(depth - 1))] if depth else []
        return onnx.helper.make_graph(nodes, "g", [], [], [tensor() for _ in range(draw(st.integers(0, 2)))])

    model = onnx.helper.make_model(nested(draw(st.integers(0, 2))))
    model.functions.add(name="f", node=nested(0).node)
    return model


def through_the_wire(data):
    """The model as it comes back, by each of the two ways that weights are put in again."""
    store = Store()
    skeleton = reading.skeleton(data, data, store)
    return onnx.ModelProto.FromString(store.inlined(skeleton.SerializeToString(), 1 << 30)), skeleton, store


@examples(600)
@given(weighty_models(), st.data())
def test_the_lazy_reader_agrees_with_the_protobuf_library(model, data):
    raw = bytearray(model.SerializeToString())
    for _ in range(data.draw(st.integers(0, 2))):
        raw[data.draw(st.integers(0, len(raw) - 1))] = data.draw(st.integers(0, 255))
    raw = bytes(raw[: data.draw(st.one_of(st.none(), st.integers(1, len(raw))))])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wire, "LARGE", 48)
        try:
            expected = onnx.ModelProto.FromString(raw)
        except DecodeError:
            with pytest.raises(DecodeError):
                through_the_wire(raw)
            return
        actual, skeleton, store = through_the_wire(raw)
    assert actual.SerializeToString() == expected.SerializeToString()
    if expected == model:
        assert all(len(tensor.raw_data) < 48 for tensor in skeleton.graph.initializer)
        store.read_into(skeleton)
        assert skeleton == model
