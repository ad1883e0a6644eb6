"""Each match is covered by a run: its own, that of an identical one, or that of the whole model."""

import numpy as np
import onnx
import pytest
from support import graph, refusal, result_of, rule

from onnxrecipe.checks import kinds, stretches

TRANSPOSING = rule("y = MatMul(x, k)", "y = Gemm(x, k, transB=1)", id="flip")
HEADER = '<ir_version: 8, opset_import: ["": 17, "chip": 1]>'
LAYERS = " ".join(f"[layer{i}] p{i} = MatMul(x, k{i})" for i in range(6)) + " all = Concat<axis=0>(p0,p1,p2,p3,p4,p5)"


@pytest.fixture(autouse=True)
def few_samples(monkeypatch):
    monkeypatch.setattr(kinds, "_MOST_VARIANTS", 1)


@pytest.fixture(params=["small", "large"])
def any_size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(stretches, "_LARGE_WEIGHTS", 0)


def layers(body, result="float[6,4] y", odd=4, size=4):
    """Each weight but the `odd` one is symmetric, and all are of one kind."""
    model = graph(f"{HEADER} g (float[1,{size}] x) => ({result}) {{ {body} }}")
    for index in range(6):
        weight = np.random.default_rng(index).uniform(0.1, 0.4, [size, size]).astype(np.float32)
        weight = 2 * weight if index == odd else weight + weight.T
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"k{index}"))
    return model


BRANCH = f"""c = Constant<value=bool{{0}}>() y = If(c) <then_branch = a () => (float[6,4] all) {{ {LAYERS} }},
    else_branch = b () => (float[1,4] e) {{ e = Neg(x) }}>"""
HIDING = {
    "nothing": layers(f"{LAYERS} y = Identity(all)"),
    "large weights": layers(f"{LAYERS} y = Identity(all)", "float[6,40] y", size=40),
    "a label": layers(f"{LAYERS} y = Shape(all)", "int64[2] y"),
    "an output of zeros": layers(f"{LAYERS} y = Sub(all, all)"),
    "an op that no engine has": layers(f"{LAYERS} y = chip.A(all)"),
    "a branch that is not taken": layers(BRANCH, "float[N,4] y"),
}


@pytest.mark.parametrize("behind", HIDING)
def test_a_late_wrong_match_is_named(any_size, behind):
    message = refusal(TRANSPOSING, HIDING[behind], verify="rules")
    assert 'r.yaml:5:5: rule "flip" changed the result at node layer4' in message


@pytest.mark.parametrize(
    "later", [rule("y = Identity(x)", "y = chip.A(x)"), "- append: {nodes: y = Shape(x)}", "- rename: {x: a, y: b}"]
)
def test_no_later_step_hides_it(any_size, later):
    assert "changed the result at node layer4" in refusal(TRANSPOSING + later, HIDING["nothing"], verify="rules")


def test_right_matches_pass_with_the_whole_model(any_size):
    checks = result_of(TRANSPOSING, layers(f"{LAYERS} y = Identity(all)", odd=None), verify="rules", strict=True).checks
    assert [check.line.partition(", largest")[0] for check in checks] == [
        'verified: rule "flip": same results on 2 of 6 matches',
        "verified: the whole model: same results",
    ]


def test_identical_matches_spare_a_large_model_the_whole_run(monkeypatch):
    monkeypatch.setattr(stretches, "_MANY_NODES", 0)
    model = graph("g (float[4] x) => (float[4] y) { a = Abs(x) b = Abs(a) y = Abs(b) }")
    steps = rule("y = Abs(x)", "y = Max(x, Neg(x))")
    [check] = result_of(steps, model, verify="rules", strict=True).checks
    assert "same results on 1 of 3 matches" in check.text
    assert result_of(steps, model, verify="full").checks[-1].subject == "the whole model"


def test_a_match_that_no_input_runs_is_a_doubt_which_real_inputs_settle():
    model = graph("g (float[899] x, int64[2] s) => (float[A,B] y) { y = Reshape(x, s) }")
    steps = rule("y = Reshape(x, s)", "y = Neg(Reshape(Neg(x), s))")
    assert "for which no input was found. Pass real ones with --inputs" in refusal(steps, model, verify="rules")
    inputs = {"x": np.arange(899), "s": [29, 31]}
    assert result_of(steps, model, verify="rules", inputs=inputs, strict=True).changed
