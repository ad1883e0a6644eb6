"""`diff`."""

import pytest
from support import DETECTOR, apply, renumbered, rule, save


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("- metadata: {doc_string: new}", None),
        ("- rename: {output: found}", '+ output "found"'),
        (rule("y = BatchNormalization(*xs)", "y = BatchNormalization(*xs, epsilon=0.5)"), "epsilon: 1e-05 -> 0.5"),
        (
            rule("y = Conv(x, w, b, strides=[2, 2], **attrs)", "y = Conv(x, 2 * w, b, strides=[2, 2], **attrs)"),
            '"w2" differs in 1,152',
        ),
        (rule("y = Transpose(x, **_)", "y = Relu(y)"), "y = Relu(Transpose"),
        (rule("y = Concat(a, b, axis=2)", "y = Concat(b, a, axis=2)"), "in place of"),
    ],
)
def test_diff_sees_structure_and_not_names(cli, steps, expected):
    status, out, _ = cli("diff", DETECTOR, save("b.onnx", renumbered(apply(steps, DETECTOR))))
    assert status == (expected is not None)
    assert (expected or "the same structure") in out
    assert len(out.splitlines()) <= 4
