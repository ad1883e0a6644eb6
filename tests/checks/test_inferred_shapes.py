"""Values that are taken from inferred shapes are held against a run."""

import pytest
from support import graph, recipe_text, refusal, result_of, save

import onnxrecipe
from onnxrecipe import limits
from onnxrecipe.analysis import shape_rules
from onnxrecipe.execution import pieces, programs

pytestmark = pytest.mark.own_worker

FLATTENED = graph("g (float[2,3] x) => (int64[2] y) { f = Flatten<axis=0>(x) [size] y = Shape(f) }")
ENDLESS = graph("""g (float[2] x) => (int64[1] y) <bool yes = {1}> {
    n = Loop( , yes, x) <body = b (int64 i, bool go, float[2] v) => (bool on, float[2] w) {
      on = Identity(go) w = Neg(v) }>
    y = Shape(n) }""")


def test_a_rightly_inferred_shape_is_verified():
    check, _ = result_of("- fold: {}", FLATTENED, verify="rules").checks
    assert check.line == "verified: inferred shapes: 1 value taken from them, as the model computes"


def test_a_wrongly_inferred_shape_is_blamed_on_the_step_that_folded_it(monkeypatch, tmp_path):
    monkeypatch.setitem(shape_rules.RULES, "Flatten", lambda call: [[6, 1]])
    (recipe := tmp_path / "r.yaml").write_text(text := recipe_text("- fold: {}\n- rename: {y: z}"))
    with pytest.raises(onnxrecipe.FitError, match="shape inference is wrong at node size") as caught:
        onnxrecipe.apply(recipe, FLATTENED, output=tmp_path / "out.onnx")
    assert "fold" in text.splitlines()[caught.value.place.line - 1]
    assert not (tmp_path / "out.onnx").exists()


def test_other_sizes_are_tried_until_the_model_runs():
    model = graph("""g (float[N] x) => (int64[1] y) <int64[1] all = {224}> {
        r = Reshape(x, all) n = Neg(r) y = Shape(n) }""")
    assert result_of("- fold: {}", model, verify="rules").checks[0].verified


def test_a_run_that_never_ends_is_no_evidence(monkeypatch):
    monkeypatch.setattr(limits, "RUNTIME_SECONDS", 2)
    assert "took over 2 s" in refusal("- fold: {}", ENDLESS, verify="rules", strict=True)


def test_a_wrong_shape_is_named_before_the_later_failure_that_it_causes(monkeypatch):
    monkeypatch.setitem(shape_rules.RULES, "Flatten", lambda call: [[6, 1]])
    model = graph("g (float[2,3] x) => (int64[2] y) { f = Flatten<axis=0>(x) s = Shape(f) y = Abs(s) }")
    message = refusal("- fold: {}\n- require: values(tensor('y')) == [1, 6]", model, verify="rules")
    assert 'shape inference is wrong at node Shape -> "s"' in message


def test_an_input_that_no_shape_depends_on_does_not_have_to_run():
    model = graph("g (float[2] x, complex64[2] unread) => (int64[1] y) { n = Neg(x) y = Shape(n) }")
    assert result_of("- fold: {}", model, verify="rules").checks[0].verified


CHAIN = """g (float[N,64] x, float[64,64] u, float[64,64] v, float[64,64] w) => (int64[1] y, int64[2] z) {
    a = MatMul(x, u) early = Shape<start=1>(a) y = Abs(early)
    t = Transpose(v) b = MatMul(a, t) c = MatMul(b, w) skip = Add(a, c) sum = ReduceMax<axes=[0]>(skip)
    f = Flatten<axis=0>(sum) [size] late = Shape(f) z = Abs(late) }"""


@pytest.fixture
def in_pieces(monkeypatch, tmp_path):
    """A file of which each weight makes a piece of its own, and is too large to send."""
    monkeypatch.setattr(pieces, "PIECE_WEIGHTS", 1)
    monkeypatch.setattr(programs, "_IN_MEMORY", 1000)
    return save(tmp_path / "m.onnx", graph(CHAIN, weights="u v w"))


def test_heavy_weights_are_run_in_pieces(in_pieces, monkeypatch):
    assert result_of("- fold: {}", in_pieces, verify="rules").checks[0].line.startswith("verified: inferred shapes: 4")
    monkeypatch.setitem(shape_rules.RULES, "Flatten", lambda call: [[64, 1]])
    assert "shape inference is wrong at node" in refusal("- fold: {}", in_pieces, verify="rules")


def test_heavy_weights_that_are_in_no_file_are_run_too(in_pieces):
    assert result_of("- fold: {}", graph(CHAIN, weights="u v w"), verify="rules").checks[0].verified


def test_pieces_that_hand_on_a_sequence_are_run_too(in_pieces):
    text = """g (float[3,64] x, float[64,64] u, float[64,64] v) => (int64[1] y) {
        a = MatMul(x, u) first = SequenceConstruct(a) b = MatMul(a, v) both = SequenceInsert(first, b)
        rows = ConcatFromSequence<axis=0>(both) c = MatMul(rows, u) s = Shape<start=1>(c) y = Abs(s) }"""
    assert result_of("- fold: {}", save(in_pieces, graph(text, weights="u v")), verify="rules").checks[0].verified


def test_a_size_that_fails_in_an_early_piece_is_left_out_of_the_later_ones(in_pieces):
    text = CHAIN.replace("a = MatMul(x, u)", "pair, rest = Split(x) both = Add(pair, rest) a = MatMul(both, u)")
    model = save(in_pieces, graph(text, weights="u v w"))
    assert result_of("- fold: {}", model, verify="rules").checks[0].verified


def test_a_size_that_the_recipe_has_stated_wrongly_is_not_called_our_bug():
    model = graph("""g (float[4] x) => (float[?] y) <float zero = {0}> {
        kept = Greater (x, zero)  b = Compress (x, kept)  s = Shape (b)  n = Cast <to = 1> (s)  y = Div (b, n) }""")
    assert 'what the recipe states of "b"' in refusal(
        "- annotate: {b: {shape: [3]}}\n- fold: {}", model, verify="rules"
    )
