"""What is checked before anything is written."""

import importlib.util
import tracemalloc

import numpy as np
import onnx
import pytest
from support import apply, graph, ops, refusal, result_of, rule, save

from onnxrecipe.analysis import finiteness
from onnxrecipe.execution import process
from onnxrecipe.execution.subjects import Subject
from onnxrecipe.graph import editor, serialization
from onnxrecipe.graph.effects import KeptResults
from onnxrecipe.recipe.plan import Step
from onnxrecipe.steps import STEPS

ABS = graph("g (float[N,4] x) => (float[N,4] y) { n = Neg(x) [Abs_7] y = Abs(n) }")

WRONG = rule("y = Abs(x)", "y = Relu(x)", id="abs-to-relu")


def test_a_wrong_rule_is_named_with_its_line_and_node():
    message = refusal(WRONG, ABS, verify="rules")
    assert 'r.yaml:5:5: rule "abs-to-relu" changed the result at node Abs_7\n  largest difference' in message


def test_changes_results_and_tolerance():
    [skipped, runs] = result_of(rule("y = Abs(x)", "y = Relu(x)", changes_results="true"), ABS, verify="rules").checks
    assert [(each.evidence, each.verified) for each in (skipped, runs)] == [("ran", False)] * 2
    nudge = ("y = Abs(x)", "y = Add(Abs(x), 0.001)")
    assert "changed the result" in refusal(rule(*nudge), ABS, verify="rules")
    assert all(check.verified for check in result_of(rule(*nudge, tolerance=0.01), ABS, verify="full").checks)


@pytest.mark.parametrize(
    ("body", "match", "replace"),
    [
        ("y = Clip<min=0.0, max=6.0>(x)", "y = Clip(x, **_)", "y = Relu(x)"),
        ("y = Sqrt(x)", "y = Sqrt(x)", "y = Mul(Sqrt(x), 2)"),
        ("k = Constant<value=float{1e-5}>() y = Mul(x, k)", "y = Mul(x, k)", "y = Mul(x, 2 * k)"),
        (
            "a = Elu<alpha=0.0>(x) b = Elu<alpha=0.0>(a) n = Neg(b) y = Elu<alpha=1.0>(n)",
            "y = Elu(x, **_)",
            "y = Relu(x)",
        ),
    ],
)
def test_faults_that_plain_inputs_or_the_first_match_would_hide(body, match, replace):
    model = graph(f"g (float[2] x) => (float[2] y) {{ {body} }}", 10)
    assert "changed the result" in refusal(rule(match, replace), model, verify="rules")


@pytest.mark.parametrize(
    ("body", "replace"), [("Gather(x, i)", "Gather(x, Abs(i))"), ("Round(x)", "Floor(Add(x, 0.5))")]
)
def test_negative_indices_and_halves_are_tried(body, replace):
    model = graph(f"g (float[32] x, int64[32] i) => (float[32] y) {{ y = {body} }}")
    assert 'rule "swap"' in refusal(rule(f"y = {body}", f"y = {replace}", id="swap"), model, verify="rules")


def test_a_guard_on_the_producer_brings_it_into_the_sample():
    model = graph("g (float[8] x) => (float[8] y) { r = Relu(x) y = Abs(r) }")
    assert ops(apply(rule("y = Abs(x)", "y = x", where="producer(x).op_type == 'Relu'"), model, verify="rules")) == [
        "Relu"
    ]


def test_a_wrong_rule_is_caught_where_the_rank_is_unknown():
    model = graph("g (float[N,M] x) => (float[A] y) { s = Squeeze(x) y = Abs(s) }")
    assert "changed the result" in refusal(WRONG, model, verify="rules")


def test_rules_are_verified_though_the_interface_changes():
    assert "abs-to-relu" in refusal("- prepend: {name: z, nodes: y = Tanh(x)}\n" + WRONG, ABS, verify="rules")


def test_the_whole_model_shows_what_no_single_match_shows():
    model = graph("g (float[64] x) => (float[64] y) <float k = {1e5}> { a = Abs(x) m = Mul(a, k) y = Sin(m) }")
    steps = rule("y = Abs(x)", "y = Mul(Abs(x), 1.00001)")
    message = refusal(steps, model, verify="rules")
    assert 'r.yaml:5:5: rule "Abs" changed the result at node Abs -> "a"\n  in the whole model' in message


def test_an_invalid_result_is_refused_even_without_verification():
    message = refusal(rule("y = Neg(x)", "y = Add(x, [1, 2, 3])"), ABS)
    assert "r.yaml:5:5: the result would not be valid at node n/Add" in message


def test_a_fault_of_the_input_does_not_block_and_does_not_mask():
    model = graph("g (float[4] x) => (float[4] y, float[4] z) { z = Relu<odd=1>(x) y = Abs(x) }")
    with pytest.raises(onnx.checker.ValidationError):
        onnx.checker.check_model(model)
    assert "the input has a fault" in result_of(rule("y = Abs(x)", "y = Max(x, Neg(x))"), model).warnings[0]
    assert "would not be valid" in refusal(rule("y = Abs(x)", "y = Add(x, [1, 2, 3])"), model)


@pytest.mark.own_worker
def test_without_onnxruntime_nothing_is_called_checked(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    checks = result_of(WRONG, ABS, verify="full").checks
    assert [(check.verified, "not installed" in check.text) for check in checks] == [(False, True)] * 2


@pytest.mark.own_worker
@pytest.mark.parametrize("before", ["", "os.write(1, pickle.dumps('ready')); os.read(0, 1)"], ids=["start", "run"])
def test_a_crash_of_onnxruntime_is_a_message(monkeypatch, tmp_path, before):
    (tmp_path / "worker.py").write_text(f"import os, pickle\n{before}\nos.abort()")
    monkeypatch.setattr(process, "_SCRIPT", tmp_path / "worker.py")
    assert "onnxruntime crashed" in refusal(rule("y = Abs(x)", "y = Max(x, Neg(x))"), ABS, verify="rules")


def test_a_step_cannot_forget_its_check(monkeypatch):
    class Careless(Step):
        def run(self, model, log):
            editor.set_input(model, model.graph[-1], 0, model.inputs[0])
            return KeptResults()

    monkeypatch.setitem(STEPS, "fold", lambda item, context: Careless())
    model = graph("g (float[4] x) => (float[4] y) { n = Neg(x) y = Relu(n) }")
    assert "the check of fold failed" in refusal("- fold: {}", model, verify="rules")


def test_a_checked_match_does_not_keep_its_new_weight_in_memory(tmp_path):
    weights = [f"w{i}" for i in range(8)]
    inputs = ", ".join(f"float[1024,1024] {name}" for name in weights)
    lines = " ".join(f"t{i + 1} = MatMul(t{i}, {name})" for i, name in enumerate(weights))
    model = graph(f"g (float[1,1024] t0, {inputs}) => (float[1,1024] t8) {{ {lines} }}", weights=" ".join(weights))
    path, negated = save(tmp_path / "m.onnx", model), rule("y = MatMul(x, w)", "y = Neg(MatMul(x, -w))")

    def weights_at_peak(verify):
        tracemalloc.start()
        result_of(negated, path, verify=verify, output=tmp_path / "out.onnx")
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak / (4 << 20)

    weights_at_peak("rules")  # pays for the imports
    assert weights_at_peak("rules") < weights_at_peak("off") + 2


@pytest.mark.parametrize(
    ("node", "result", "complaint"),
    [
        ("Abs(x)", "float[2,3]", "largest difference"),
        ("Transpose(x)", "float[3,2]", "shape"),
        ("Cast<to=11>(x)", "double[2,3]", "the type was float64 and is float32"),
    ],
)
def test_handing_on_an_input_is_compared_like_any_other_replacement(node, result, complaint):
    model = graph(f"g (float[2,3] x) => ({result} z) {{ y = {node} z = Neg(y) }}")
    message = refusal(rule("y = (Abs | Transpose | Cast)(x, **_)", "y = x"), model, verify="rules")
    assert "changed the result" in message and complaint in message


def test_the_readers_of_an_input_are_not_walked_for_each_match(monkeypatch):
    walks, walk = [], finiteness.may_be_mask
    monkeypatch.setattr(finiteness, "may_be_mask", lambda *arguments: walks.append(1) or walk(*arguments))
    body = " ".join(f"r{k} = Tanh (t0)  t{k + 1} = Add (t{k}, r{k})" for k in range(200))
    result_of("- fold: {deduplicate: all}", graph(f"g (float[8] t0) => (float[8] t200) {{ {body} }}"), verify="rules")
    assert 0 < len(walks) < 50


def test_a_random_model_draws_the_same_in_each_run(worker):
    text = "g (float[4] x) => (float[4] y) { noise = RandomNormalLike (x)  y = Add (x, noise) }"
    subject, inputs = Subject(serialization.load(graph(text)), worker.engines), {"x": np.zeros(4, np.float32)}
    first, second, third = *subject.run([inputs, inputs]), *subject.run([inputs])
    assert first["y"].any()
    assert first["y"].tolist() == second["y"].tolist() == third["y"].tolist()
