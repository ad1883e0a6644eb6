"""What a measured loss counts, and what agreement on a blank output is worth."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from support import graph, result_of, rule

import onnxrecipe

SCALED = "- weights: {nodes: y = 1.1 * x, changes_results: measure}"
# Like a detector, it finds nothing in noise.
PICKY = graph(
    "g (float[2,4] x, float[4,4] w) => (float[2,4] y) { a = MatMul(x, w) y = ThresholdedRelu<alpha=1e20>(a) }",
    weights="w",
)


@pytest.mark.parametrize(("steps", "evidence"), [(SCALED, "none"), ("- weights: {nodes: y = Neg(-x)}", "ran")])
def test_agreement_on_a_blank_output_is_not_called_verified(steps, evidence):
    [check] = result_of(steps, PICKY, verify="rules").checks
    assert (check.evidence, "pass --inputs" in check.text) == (evidence, True)


def test_inputs_on_which_the_output_is_not_blank_settle_it():
    inputs = {"x": np.float32([[1e24] * 4, [-1e24] * 4])}
    [check] = result_of(SCALED, PICKY, verify="rules", inputs=inputs).checks
    assert '"y" is 10.00% off' in check.text


def test_verify_says_when_an_output_is_blank():
    assert "this shows little" in onnxrecipe.verify(PICKY, PICKY).notes[0]


@pytest.mark.parametrize("lossy", ["then_branch", "else_branch"])
def test_a_loss_in_either_branch_is_found(lossy):
    other = "else_branch" if lossy == "then_branch" else "then_branch"
    model = graph(
        f"""g (float[2,4] x, float[4,4] w) => (float[2,4] y) <float far = {{1e30}}> {{
            top = ReduceMax<keepdims=0>(x)  is_far = Greater(top, far)
            y = If(is_far) <{lossy} = a () => (float[2,4] p) {{ p = MatMul(x, w) }},
                            {other} = b () => (float[2,4] q) {{ q = Neg(x) }}> }}""",
        weights="w",
    )
    steps = rule("y = MatMul(x, w)", "y = MatMul(x, w * 1.1)", changes_results="measure")
    assert '"y" is 10.00% off' in result_of(steps, model, verify="rules").checks[0].text


def test_only_an_output_that_extends_the_cache_is_left_out():
    model = graph(
        """g (float[1,N,4] x, float[1,past_length,4] past, float[4,4] w)
            => (float[1,?,4] y, float[1,?,4] present) {
            k = MatMul(x, w)  present = Concat<axis=1>(past, k)  y = Neg(present) }""",
        weights="w",
    )
    [check] = result_of(SCALED, model, verify="rules").checks
    assert ('"y" is 10.00% off' in check.text, "the cache, in 1 output, is left out" in check.text) == (True, True)


def test_the_loss_is_no_less_than_in_a_default_session():
    random = np.random.default_rng(0)
    x, w = random.standard_normal([4, 256], np.float32), random.standard_normal([256, 64], np.float32)
    x[:, ::32] *= 60  # outlier channels, as language models have
    w[::32] /= 60
    model = graph("g (float[4,256] x) => (float[4,64] y) { y = MatMul(x, w) }", 21, ir=10)
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    result = onnxrecipe.apply("quantize_weights", model, inputs={"x": x})
    [y] = onnxruntime.InferenceSession(result.model.SerializeToString()).run(None, {"x": x})
    reported = float(re.search(r"([\d.]+)% off", result.checks[-1].text)[1])
    assert reported + 0.01 >= 100 * np.linalg.norm(y - x @ w) / np.linalg.norm(x @ w)
