"""All that a recipe does not touch is kept."""

import numpy as np
import onnx
import pytest
from support import REAL_MODELS, apply, graph, needs_shared, real, result_of


def normal(model):
    """Without what carries no meaning: order, a second copy of an output's type, and empty fields."""
    for info in [info for info in model.graph.value_info if info in model.graph.output]:
        model.graph.value_info.remove(info)
    for scope in (model.graph, *model.functions):
        scope.value_info.sort(key=lambda info: info.name)
        scope.node.sort(key=lambda node: node.output[0])
    messages = [model]
    for message in messages:
        for field, value in message.ListFields():
            if field.name == "type" and field.message_type and not value.ByteSize():
                message.ClearField("type")
            elif field.message_type:
                messages += value if field.is_repeated else [value]
            elif not field.is_repeated and not value and not field.containing_oneof:
                message.ClearField(field.name)
    return model


@needs_shared
@pytest.mark.parametrize("name", REAL_MODELS)
def test_a_real_model_takes_a_small_edit_and_keeps_all_else(tmp_path, name):
    result_of("- metadata: {props: {edited: yes}}", real(name), output=tmp_path / "out.onnx")
    result = onnx.load(tmp_path / "out.onnx")
    assert [result.metadata_props.pop().key for _ in range(2)] == ["onnxrecipe.applied", "edited"]
    assert normal(result) == normal(onnx.load(real(name)))


def test_what_onnx_ir_cannot_hold_is_kept():
    model = graph("""<ir_version: 10, opset_import: ["": 17, "ai.onnx.ml": 1]>
        g (float[1,2] x) => (seq(map(int64, float)) y) { r = Relu(x)
            y = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1]>(r) }""")
    tensor = onnx.numpy_helper.from_array
    sparse = onnx.helper.make_sparse_tensor(tensor(np.float32([3]), "sparse"), tensor(np.int64([1])), [2])
    model.graph.sparse_initializer.append(sparse)
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["c"], sparse_value=sparse))
    model.graph.initializer.append(tensor(np.float32([1]), "w"))
    model.graph.initializer[0].metadata_props.add(key="k", value="v")
    model.graph.node[0].doc_string = model.graph.output[0].doc_string = "kept"
    model.training_info.add().algorithm.name = "train"
    result = apply("- rename: {y: classes}\n- rename: {classes: y}", model)
    result.ClearField("metadata_props")
    assert normal(result) == normal(model)
