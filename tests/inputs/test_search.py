"""Which seeded cases a whole model gets."""

import pytest
from support import graph, result_of, rule

from onnxrecipe.execution import pieces
from onnxrecipe.execution.engines import RunError
from onnxrecipe.execution.subjects import Subject
from onnxrecipe.graph import serialization
from onnxrecipe.inputs import for_models


@pytest.fixture
def runs_of():
    subject = Subject(serialization.load(graph("g (float[N] x) => (float[N] y) { y = Neg(x) }")), [])
    return lambda run: for_models.runs(subject, for_models.Seeded.VARIED, run=run)


def lengths(feeds):
    return [len(feed["x"]) for feed in feeds]


def test_all_sizes_go_in_one_request(runs_of):
    requests = []
    runs = runs_of(lambda feeds: requests.append(lengths(feeds)) or feeds)
    assert requests == [lengths(case.feed for case, _ in runs)]
    assert {1, 32} <= set(requests[0])


def test_a_crash_at_a_further_size_leaves_the_first(runs_of):
    def run(feeds):
        if 1 in lengths(feeds):
            raise RunError("onnxruntime crashed")
        return feeds

    assert lengths(case.feed for case, _ in runs_of(run)) == [32]


def test_further_sizes_do_not_stand_in_for_the_first(runs_of):
    runs = runs_of(lambda feeds: [RunError("too long") if len(feed["x"]) > 8 else feed for feed in feeds])
    assert lengths(case.feed for case, _ in runs)[:2] == [8, 8]


def test_a_dim_that_is_pinned_in_one_input_has_that_size_in_the_others():
    model = graph("""g (float[N,P,2] cache, float[N,T,2] new, float[N,total,1] mask) => (float[N,total,2] y) {
        all = Concat<axis=1>(cache, new) y = Mul(all, mask) }""")
    steps = "- shapes: {inputs: {cache: [5, 24, 2]}}\n" + rule("y = Mul(a, b)", "y = Neg(Mul(Neg(a), b))")
    assert result_of(steps, model, verify="full", strict=True).checks[-1].line.startswith("verified: the whole model")


def test_no_size_is_chosen_at_which_a_window_overhangs():
    model = graph("""g (float[1,1,H,W] x) => (float[1,A] y) <int64[1] one = {1}, int64[1] rest = {-1}> {
        p = AveragePool<kernel_shape=[48,1], strides=[48,1]>(x) s = Shape(p) n = Gather(s, one)
        target = Concat<axis=0>(n, rest) y = Reshape(p, target) }""")
    assert result_of("- fold: {}", model, verify="rules", strict=True).changed


def test_a_piece_knows_the_ranks_of_its_inputs(monkeypatch):
    model = graph(
        """g (float[1,4,8,8] x, float[1,4,5,5] table, float[4,8,8] w) => (float[1,4,8,8] y)
        <int64[1] a = {2}, int64[1] b = {4}, int64[2] nc = {1, 4}> { c = Relu(x) d = Shape(c) hw = Slice(d, a, b)
        sizes = Concat<axis=0>(nc, hw) r = Resize(table, , , sizes) p = Add(c, r) y = Add(p, w) }""",
        18,
        "table w",
    )
    monkeypatch.setattr(pieces, "PIECE_WEIGHTS", 1000)
    assert result_of(rule("y = Relu(x)", "y = Max(x, 0)"), model, verify="full", strict=True).changed
