"""What is known of ops without asking a model."""

from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from onnxrecipe.spec import ops


def test_the_inputs_of_contrib_ops_are_named_as_onnxruntime_names_them():
    compared = 0
    for schema in get_all_operator_schema():
        if op := ops.contrib((schema.domain, schema.name)):
            pairs = list(zip(op.inputs[:-1], schema.inputs, strict=False))
            assert [ours.name for ours, _ in pairs] == [theirs.name for _, theirs in pairs], schema.name
            compared += 1
    assert compared > 100
