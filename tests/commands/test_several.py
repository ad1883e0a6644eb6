"""One recipe writes several models: parts that run in a chain, or variants over one file of weights."""

import json
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from support import assert_close, feed, graph, names, ops, refusal, result_of, run, save, saved_recipe

import onnxrecipe


def layers(count=4, opset=17):
    """Residual layers. Each adds a mask, and has a cache."""
    inputs, outputs, body = [], [], []
    for k in range(count):
        inputs += [f"float[N,P,32] past{k}", f"float[32,32] w{k}"]
        outputs += [f"float[N,?,32] present{k}"]
        body += [f"a{k} = MatMul (h{k}, w{k})  present{k} = Concat <axis = 1> (past{k}, a{k})"]
        body += [f"b{k} = Add (a{k}, bias)  c{k} = Tanh (b{k})  h{k + 1} = Add (h{k}, c{k})"]
    ends = (
        f"(float[N,3,32] h0, float[N,3,1] mask, {', '.join(inputs)}) => (float[N,3,32] h{count}, {', '.join(outputs)})"
    )
    weights = " ".join(f"w{k}" for k in range(count))
    return graph(f"g {ends} {{ bias = Neg (mask)  {'  '.join(body)} }}", opset, weights)


def inputs_of(model):
    return {name: values / 8 for name, values in feed(model).items()}


def assert_chain_is_whole(parts, whole):
    known = inputs_of(whole)
    expected = run(whole, known)
    for part in parts:
        proto = onnx.load(part) if isinstance(part, Path) else part
        onnx.checker.check_model(proto, full_check=True)
        results = run(part, {name: known[name] for name in names(proto.graph.input)})
        known |= zip(names(proto.graph.output), results, strict=True)
    assert_close([known[name] for name in names(whole.graph.output)], expected)


def listing(folder="out"):
    return sorted(path.name for path in Path(folder).iterdir())


@pytest.mark.parametrize("parts", [2, 4])
def test_parts_weigh_the_same_and_each_cache_goes_with_its_layer(parts):
    result = result_of(f"- split: {{parts: {parts}}}", layers(), verify="rules")
    assert_chain_is_whole(result.models.values(), layers())
    assert [part.weight_bytes for part in result.parts] == [4 * 32 * 32 * 4 // parts] * parts
    for part in result.parts:
        pasts = [name[-1] for name in part.inputs if name.startswith("past")]
        assert len(pasts) == 4 // parts
        assert pasts == [name[-1] for name in part.outputs if name.startswith("present")]
    assert [check.verified for check in result.checks if check.subject == "the parts, chained"] == [True]


@pytest.mark.parametrize("at", ["[h1, h3]", "{match: 'y = Add(h, Tanh(_))', where: 'name(y) in (\"h1\", \"h3\")'}"])
def test_a_part_ends_in_a_named_or_matched_tensor(at):
    result = result_of(f"- split: {{at: {at}}}", layers())
    assert_chain_is_whole(result.models.values(), layers())
    assert [ops(model).count("MatMul") for model in result.models.values()] == [1, 2, 1]


def test_a_body_takes_what_it_reads_across_the_cut():
    model = graph("""g (float[4] x, bool c) => (float[4] y) { a = Relu (x)  b = Neg (a)
        y = If <then_branch = t () => (float[4] p) { p = Add (a, b) },
                else_branch = e () => (float[4] q) { q = Abs (x) }> (c) }""")
    result = result_of("- split: {at: [b]}", model, verify="rules")
    assert sorted(result.parts[1].inputs) == ["a", "b", "c", "x"]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("{parts: 500}", "cannot be cut into 500 parts"),
        ("{at: [h0]}", "it is an input"),
        ("{at: [w0]}", "it is a constant"),
        ("{at: [h4]}", "only one part"),
    ],
)
def test_a_cut_that_cannot_be_is_refused(step, message):
    assert message in refusal(f"- split: {step}", layers())


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("- split: {parts: 2}\n- fold: {}", "no step can follow"),
        ("- variants: {a: [fold: {}]}\n- fold: {}", "no step can follow"),
        ("- variants: {../a: [fold: {}]}", "becomes a file's"),
        ("- variants: {a: [fold: {}], A: [fold: {}]}", "only in case"),
    ],
)
def test_a_mistake_is_found_without_a_model(steps, message):
    assert message in refusal(steps, layers(), onnxrecipe.InputError)


def split(cli, parts, *options):
    recipe = saved_recipe(f"- weights: {{storage: external}}\n- split: {{parts: {parts}}}")
    return cli("apply", recipe, save("m.onnx", layers()), "-o", "out/", *options)


def test_parts_of_an_earlier_run_do_not_stay_behind(cli):
    split(cli, 4)
    assert split(cli, 2, "--check").status == 1
    assert split(cli, 2, "--report", "r.json").status == 0
    assert listing() == ["0.onnx", "0.onnx.data", "1.onnx", "1.onnx.data"]
    assert_chain_is_whole(sorted(Path("out").glob("*.onnx")), layers())
    [report] = json.loads(Path("r.json").read_text())["models"]
    assert sorted(Path(file).name for file in report["files"]) == listing()
    assert [part["name"] for part in report["parts"]] == ["0", "1"]


def test_check_covers_each_file(cli):
    split(cli, 2)
    assert split(cli, 2, "--check").status == 0
    Path("out/1.onnx.data").write_bytes(bytes(8192))
    assert "1.onnx.data is not what the recipe gives now" in split(cli, 2, "--check").err


def test_a_model_that_would_pass_for_a_part_is_not_removed(cli):
    Path("out").mkdir()
    save("out/2.onnx", layers(1))
    assert "would pass for one of the parts" in split(cli, 2).err
    assert listing() == ["2.onnx"]


KILLER = """if True:
    import os, sys
    from onnxrecipe.cli import main
    countdown = int(sys.argv.pop())
    def hook(event, arguments):
        global countdown
        if event == "os.rename" and ".onnx" in os.path.basename(arguments[1]) and (countdown := countdown - 1) < 0:
            os.kill(os.getpid(), 9)
    sys.addaudithook(hook)
    main()"""


@pytest.mark.parametrize("renames", [2, 6, 8])
def test_after_a_kill_the_next_run_brings_the_old_parts_back(cli, renames):
    split(cli, 3)
    before = {name: Path("out", name).read_bytes() for name in listing()}
    recipe = saved_recipe("- weights: {storage: external}\n- split: {parts: 2}")
    arguments = ["apply", recipe, "m.onnx", "-o", "out/", "--verify", "off", str(renames)]
    assert subprocess.run([sys.executable, "-c", KILLER, *arguments]).returncode == -9
    assert not Path("out/0.onnx").exists()
    cli("apply", "simplify", "m.onnx", "-o", "out/other.onnx")
    assert {name: Path("out", name).read_bytes() for name in listing() if name != "other.onnx"} == before


VARIANTS = """
- weights: {storage: external}
- variants:
    one: [shapes: {dims: {N: 1, P: 5}}]
    two: [shapes: {dims: {N: 2, P: 5}}]
"""


def test_variants_share_one_file_of_weights(cli):
    assert cli("apply", saved_recipe(VARIANTS), save("m.onnx", layers()), "-o", "out/").status == 0
    assert listing() == ["one.onnx", "two.onnx", "weights.data"]
    assert Path("out/weights.data").stat().st_size < 2 * 4 * 32 * 32 * 4
    for name, batch in {"one": 1, "two": 2}.items():
        inputs = feed(layers(), N=batch, P=5)
        assert_close(run(Path(f"out/{name}.onnx"), inputs), run(layers(), inputs))


def test_one_wrong_variant_keeps_all_from_being_written(cli):
    wrong = "{rewrite: {id: wrong, match: y = Tanh(x), replace: y = Sigmoid(x)}}"
    recipe = saved_recipe(f"- variants: {{good: [fold: {{}}], bad: [{wrong}]}}")
    outcome = cli("apply", recipe, save("m.onnx", layers()), "-o", "out/")
    assert (outcome.status, Path("out").exists()) == (1, False)
    assert "in variant bad" in outcome.err


def test_a_variant_may_end_in_a_split():
    result = result_of("- variants: {a: [split: {parts: 2}], b: [fold: {}]}", layers())
    assert list(result.models) == ["a.0", "a.1", "b"]
    with pytest.raises(onnxrecipe.InputError, match="several models"):
        _ = result.model


@pytest.mark.parametrize("error", [0, 1])
def test_expected_results_go_to_the_variant_that_takes_their_inputs(error):
    inputs = feed(layers(), N=2, P=5)
    expect = inputs | {"h4": run(layers(), inputs)[0] + error}
    if error:
        assert "h4" in refusal(VARIANTS, layers(), expect=expect, verify="rules")
    else:
        checks = result_of(VARIANTS, layers(), expect=expect, verify="rules").checks
        assert [check.part for check in checks if "the result gives" in check.text] == ["two"]


def test_a_runtime_judges_each_part():
    seen = []

    def runtime(path, inputs):
        seen.append(Path(path).name)
        return run(Path(path), inputs)

    result = result_of("- split: {parts: 2}", layers(), runtime=runtime)
    assert len(seen) >= 2
    assert [check.part for check in result.checks if check.subject.startswith("in ")] == ["0", "1"]


TABLE = "- target: {ops: [Relu, Neg, Add], using: [], otherwise: %s}"
BRANCHES = graph("""g (float[4] x) => (float[4] y) {
    a = Relu (x)  s = Sin (a)  b = Neg (a)  c = Cos (b)  d = Relu (b)  e = Add (s, c)  y = Add (e, d) }""")


def test_the_parts_that_a_runtime_has_not_run_are_named():
    result = result_of(TABLE % "split", BRANCHES, runtime=lambda path, inputs: run(Path(path), inputs))
    assert [each for each in result.warnings if each.endswith("has not run what does not fit: 1.onnx")]


def test_a_target_cuts_around_what_does_not_fit_in_as_few_parts_as_it_can():
    result = result_of(TABLE % "split", BRANCHES, verify="rules")
    assert [part.fits for part in result.parts] == [True, False, True]
    assert sorted(ops(result.models["1"])) == ["Cos", "Sin"]
    assert_chain_is_whole(result.models.values(), BRANCHES)


def test_the_parts_that_can_fit_are_lowered():
    model = graph("g (float[4] x) => (float[4] y) { a = Sigmoid (x)  b = Sin (a)  y = Sigmoid (b) }")
    result = result_of("- target: {ops: [Tanh, Mul, Add], otherwise: split}", model, verify="rules")
    assert ["Tanh" in ops(each) for each in result.models.values()] == [True, False, True]
    assert_chain_is_whole(result.models.values(), model)


def test_a_refusal_suggests_the_split():
    assert "otherwise: split" in refusal(TABLE % "refuse", BRANCHES)


def test_a_part_that_does_not_fit_says_why():
    [step, *_] = result_of(TABLE % "split", BRANCHES).steps
    assert "cut around Sin: the table has no entry for this op" in step.notes


def test_a_target_cuts_where_the_rank_is_known():
    model = graph("""<ir_version: 8, opset_import: ["": 17, "my": 1]>
        g (float[4] x) => (float[4] y) { a = Relu (x)  b = my.Op (a)  y = Neg (b) }""")
    result = result_of(TABLE % "split", model)
    assert [(ops(model), part.fits) for model, part in zip(result.models.values(), result.parts, strict=True)] == [
        (["Relu"], True),
        (["Op", "Neg"], False),
    ]


def test_a_quantized_layer_is_not_cut():
    layer = """d{k} = DequantizeLinear (q{k}, s, z)  m{k} = MatMul (d{k}, w{k})  a{k} = Add (m{k}, d0)
        q{j} = QuantizeLinear (a{k}, s, z)"""
    body = "  ".join(layer.format(k=k, j=k + 1) for k in range(4))
    weights = ", ".join(f"float[32,32] w{k}" for k in range(4))
    text = f"g (int8[2,32] q0, {weights}) => (int8[2,32] q4) <float s = {{0.1}}, int8 z = {{0}}> {{ {body} }}"
    result = result_of("- split: {parts: 2}", graph(text, weights="w0 w1 w2 w3"), verify="rules")
    assert result.parts[1].inputs == ["q0", "q2"]


def test_a_variant_and_its_parts_do_not_stay_side_by_side(cli):
    for steps, expected in (("fold: {}", ["a.onnx"]), ("split: {parts: 2}", ["a.0.onnx", "a.1.onnx"])) * 2:
        cli("apply", saved_recipe(f"- variants: {{a: [{steps}]}}"), save("m.onnx", layers()), "-o", "out/")
        assert listing() == expected


def test_a_split_without_a_part_that_fits_is_refused_and_not_suggested():
    message = refusal(TABLE % "split", graph("g (float[4] x) => (float[4] y) { y = Sin (x) }"))
    assert "No part of the model fits, so it is not split. Add a rule under `using`" in message
    assert "otherwise: split" not in message
