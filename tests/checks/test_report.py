"""A doubt refuses, unless it is accepted; and then the model says so."""

import json

import onnx
import pytest
from support import graph, refusal, result_of, save, saved_recipe

POOL = graph("""g (float[1,1,8,8] x) => (float[1,1,A,B] y) {
    [pool] y = AveragePool<kernel_shape=[4,4], strides=[4,4]>(x) }""")
GROW = "- shapes: {input: [1, 1, 16, 16]}"
ACCEPTED = f"{GROW}\n  accept_doubts: true"


def recorded_doubts(model):
    return json.loads(model.metadata_props[-1].value)[-1].get("doubts")


@pytest.mark.parametrize("verify", ["rules", "off"])
def test_a_doubt_writes_nothing(cli, tmp_path, verify):
    outcome = cli("apply", saved_recipe(GROW), save("m.onnx", POOL), "-o", "out.onnx", "--verify", verify)
    assert (outcome.status, (tmp_path / "out.onnx").exists()) == (1, False)
    assert "r.yaml:4:3: the result would rest on 1 guess\n  doubt: shapes: at node pool" in outcome.err


@pytest.mark.parametrize(("steps", "flags"), [(GROW, ["--accept-doubts"]), (ACCEPTED, [])])
def test_an_accepted_doubt_is_recorded_and_a_strict_run_still_refuses(cli, steps, flags):
    arguments = "apply", saved_recipe(steps), save("m.onnx", POOL), "-o", "out.onnx", *flags
    assert "doubt: shapes: at node pool" in cli(*arguments).out
    [doubt] = recorded_doubts(onnx.load("out.onnx"))
    assert doubt == "shapes: at node pool, the pool tiles its input, and may have been adaptive"
    assert cli(*arguments, "--strict").status == 1


def test_accepting_reaches_into_a_used_recipe_and_no_further():
    inner = "- use: {recipe: set_size, with: {height: 16}}\n  accept_doubts: true\n"
    assert recorded_doubts(result_of(inner, POOL).model)
    assert "r.yaml:6:3: the result would rest on" in refusal(inner + "- shapes: {input: [1, 1, 32, 32]}", POOL)


def test_a_run_without_a_doubt_records_none():
    assert recorded_doubts(result_of("- shapes: {batch: 2}", POOL, accept_doubts=True).model) is None


def test_a_measured_doubt_is_recorded_without_the_figure_or_the_users_file(cli):
    lossy = graph("g (float[64] x) => (float[64] y) <float k = {4000}> { a = Add(x, k) y = Sub(a, k) }")
    result = result_of("- precision: float16", lossy, verify="rules", accept_doubts=True)
    assert recorded_doubts(result.model) == ["float16: real data fares better than noise"]
