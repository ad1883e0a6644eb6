"""`probe` writes a target that mends the models that it has seen, and their like."""

import os
import random
from pathlib import Path

import chip
import onnx
import pytest
import yaml
from chip import Chip
from diagnosis.test_examining import DILATED, ELU, FUSED, chain, command, script_that_hangs
from support import DETECTOR, ROOT, assert_same, graph, ops, save

import onnxrecipe

OPENCV = os.environ.get("OPENCV_PYTHON")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def probed(models, runtime, **options):
    """The recipe's steps, once its own tests have passed."""
    found = onnxrecipe.probe(models, "chip.yaml", runtime=runtime, **options)
    assert found, found.left
    data = yaml.safe_load(Path("chip.yaml").read_text())
    assert len(data.get("tests", [])) == len(data["steps"][-1]["target"]["avoid"]) == found.limits
    assert not found.limits or onnxrecipe.test("chip.yaml")
    return data["steps"]


def limits(models, runtime, **options):
    return probed(models, runtime, **options)[-1]["target"]["avoid"]


def is_mended(model, runtime):
    assert not onnxrecipe.verify(model, runtime=runtime)
    result = onnxrecipe.apply("chip.yaml", model)
    assert_same(model, result.model, 1e-3)
    return bool(onnxrecipe.verify(result.model, runtime=runtime))


def is_left_alone(model):
    return not onnxrecipe.apply("chip.yaml", model).changed


def one(node, shape="1,4,9,9", result=None, weight="1"):
    return graph(
        f"g (float[{shape}] x, float[{weight}] w) => (float[{result or shape}] y) {{ y = {node} }}", weights="w"
    )


def test_a_missing_op():
    [limit] = limits(chain(20, _7="HardSwish ({})"), Chip(chip.lacks_hardswish))
    assert limit == {"match": "y = HardSwish(x)", "because": "is rejected (ValueError: unsupported op HardSwish)"}
    assert is_mended(one("HardSwish(x)", "7"), Chip(chip.lacks_hardswish))


def test_a_wrong_setting_among_500_nodes_is_mended_within_150_calls():
    runtime = Chip(chip.dilations)
    [limit] = limits(chain(500, _301=DILATED), runtime)
    assert limit["where"] == "max(attr.dilations) > 1"
    assert len(runtime.asked) == len(set(runtime.asked)) <= 150
    assert is_mended(one("Conv <dilations = [1, 3]> (x, w)", result="1,5,7,3", weight="5,4,3,3"), runtime)
    assert is_left_alone(chain(10))


def test_the_bound_of_a_setting_is_found():
    pool = "MaxPool <kernel_shape = [{0}, {0}], pads = [{1}, {1}, {1}, {1}]> (x)"
    [limit] = limits(one(pool.format(13, 6), "1,2,20,20"), Chip(chip.large_kernels))
    assert limit["where"] == "max(attr.kernel_shape) > 5"


def test_a_wrong_axis():
    [limit] = limits(one("Softmax <axis = 1> (x)"), Chip(chip.softmax_axis))
    assert limit["where"] == "normal(attr).axis != rank(x) - 1"
    assert is_mended(one("Softmax <axis = 0> (x)", "3,5"), Chip(chip.softmax_axis))
    assert is_left_alone(one("Softmax <axis = 1> (x)", "3,5"))


def test_a_wrong_fusion_with_its_neighbours_and_ranks():
    [limit] = limits(FUSED, Chip(chip.fusion))
    assert limit["match"].splitlines() == ["t = (Add | Mul)(x, x2)", "y = PRelu(t, w)"]

    def added(shape, slope):
        text = f"g (float[{shape}] x, float[{slope}] w) => (float[{shape}] y) {{ a = Add(x, w) y = PRelu(a, w) }}"
        return graph(text, weights="w")

    assert is_mended(added("2,6", "6"), Chip(chip.fusion))
    assert is_left_alone(added("1,3,4,4", "3,1,1"))


def test_a_rank_that_no_op_may_have():
    shuffle = """g (float[1,4,3,3] x) => (float[1,4,3,3] y)
        <int64[5] five = {1, 2, 2, 3, 3}, int64[4] four = {1, 4, 3, 3}> {
        a = Reshape(x, five) b = %s y = Reshape(b, four) }"""
    [limit] = limits(graph(shuffle % "Transpose <perm = [0, 2, 1, 3, 4]> (a)"), Chip(chip.five_axes))
    assert "rank(x) > 4" in limit["where"]
    assert is_mended(graph(shuffle % "Softmax <axis = 2> (a)"), Chip(chip.five_axes))


def test_an_opset():
    assert probed(chain(10), Chip(chip.old_opsets)) == [{"target": {"opset": {"max": 14}, "avoid": []}}]


FLATTEN = """g (float[2,3,4] x) => (float[2,12] y) <int64[1] first = {0}, int64[1] rest = {-1}> {
    s = Shape(x) n = Gather(s, first) t = Concat <axis = 0> (n, rest) y = Reshape(x, t) }"""


@pytest.mark.parametrize(
    ("fault", "model", "recipe"),
    [
        (chip.no_halves, graph("g (float16[2,4] x) => (float16[2,4] y) { y = Tanh(x) }"), "float32"),
        (chip.one_file, ROOT / "models/external_data.onnx", "single_file"),
        (chip.lacks_shape, graph(FLATTEN), "fold_constants"),
    ],
)
def test_a_change_to_the_whole_file(fault, model, recipe):
    assert probed(model, Chip(fault)) == [{"use": [recipe]}, {"target": {"avoid": []}}]


def test_an_ir_version():
    model = graph("g (float[1,4] x) => (float[1,4] y) { y = Tanh (x) }")
    assert probed([model], Chip(chip.old_format)) == [{"target": {"opset": {"max": 14}, "ir_version": 7, "avoid": []}}]
    assert is_mended(model, Chip(chip.old_format))


def test_a_form_that_works_at_one_size_by_luck_stays_barred():
    probed(
        [one("MaxPool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (x)", "1,4,8,8", "1,4,4,4")],
        Chip(chip.ceil_mode),
    )
    other = one("MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (x)", "1,4,7,7", "1,4,4,4")
    assert is_mended(other, Chip(chip.ceil_mode))


def test_a_condition_on_indices_holds_at_any_rank():
    def gather(indices, result):
        return graph(f"g (float[5,4] x) => (float[{result}] y) <{indices}> {{ y = Gather (x, i) }}")

    probed([gather("int64[2] i = {-1, 2}", "2,4")], Chip(chip.negative_indices))
    assert is_mended(gather("int64 i = {-2}", "4"), Chip(chip.negative_indices))
    assert is_left_alone(gather("int64 i = {0}", "4"))


def test_a_depthwise_conv_is_told_from_other_groups():
    probed([one("Conv <group = 2> (x, w)", weight="4,2,1,1")], Chip(chip.groups))
    assert is_left_alone(one("Conv <group = 4> (x, w)", weight="4,1,1,1"))


def test_a_node_that_computes_a_weight_is_blamed_without_its_reader():
    model = graph(
        """g (float[3,2] x) => (float[3,2] y) <int8[2,2] q = {1, -2, 3, 4}, float[2] s = {0.5, 0.25}> {
            w = DequantizeLinear (q, s)  y = MatMul (x, w)
        }"""
    )
    [limit] = limits([model], Chip(chip.channel_scales))
    assert "MatMul" not in limit["match"]
    assert is_mended(model, Chip(chip.channel_scales))


def test_a_later_probe_narrows_a_limit_of_an_earlier_one():
    probed(
        [graph("g (float[7,4] x) => (float[2,4] y) <int64[2] i = {1, 2}> { y = Gather (x, i) }")], Chip(chip.seven_rows)
    )
    table = graph("g (int64[1,5] i, float[12,4] w) => (float[1,5,4] y) { y = Gather (w, i) }", weights="w")
    assert limits([table], Chip(chip.seven_rows))
    assert is_left_alone(table)


def test_inputs_that_fit_no_model_are_refused():
    with pytest.raises(onnxrecipe.InputError, match='no array for "x"'):
        onnxrecipe.probe([one("Relu (x)")], "chip.yaml", runtime=Chip(), inputs={"image": [1.0], "other": [2.0]})


def test_a_model_that_is_right_takes_one_call_and_no_limit():
    runtime = Chip(chip.lacks_hardswish)
    assert limits(DETECTOR, runtime) == [] and len(runtime.asked) == 1 and is_left_alone(DETECTOR)


def test_several_faults_in_several_models():
    runtime = Chip(chip.lacks_hardswish, chip.dilations, chip.fusion, chip.old_opsets)
    models = [FUSED, chain(30, _3="HardSwish ({})", _20=DILATED)]
    assert len(limits(models, runtime)) == 3 and all(is_mended(model, runtime) for model in models)


def test_a_crash():
    [limit] = limits(ELU, command("crash"))
    assert limit["match"] == "y = Elu(x, **_)" and limit["because"].startswith("crashes it")


def test_a_hang(tmp_path, monkeypatch):
    monkeypatch.setenv("CHIP_PIDS", "pids")
    [limit] = limits(ELU, script_that_hangs(tmp_path), runtime_timeout=1)
    assert limit["match"] == "y = Elu(x, **_)" and limit["because"].startswith("takes too long")


@pytest.mark.parametrize("seed", [1, 3, 9])
def test_a_runtime_that_fails_now_and_then_on_anything_teaches_no_false_limit(seed):
    runtime = Chip(chip.dilations, fails_at=set(random.Random(seed).sample(range(1, 2000), 400)))
    [limit] = limits(chain(40, _21=DILATED), runtime)
    assert limit["where"] == "max(attr.dilations) > 1"


def test_a_fault_that_shows_now_and_then_is_mended():
    [limit] = limits(chain(40, _21=DILATED), Chip(now_and_then=chip.dilations))
    assert limit["where"] == "max(attr.dilations) > 1"


def test_what_cannot_be_mended_is_said_and_the_rest_is_learned(cli):
    model = save("m.onnx", chain(20, _3="Sin ({})", _12="HardSwish ({})"))
    done = cli(
        "probe", model, save("fine.onnx", ELU), "--runtime", command("lacks_sin,lacks_hardswish"), "-o", "chip.yaml"
    )
    assert done.status == 1 and "m.onnx: not mended" in done.out and "Sin, 1 node (n3)" in done.out
    assert "fine.onnx: same results" in done.out and "with 2 limits" in done.out
    assert onnxrecipe.test("chip.yaml") and is_mended(one("HardSwish(x)"), Chip(chip.lacks_hardswish))


def test_an_interrupted_probe_goes_on_without_asking_again():
    runtime, model = Chip(chip.lacks_hardswish, chip.dilations), chain(30, _3="HardSwish ({})", _20=DILATED)

    def board(path, inputs):
        if Path("chip.yaml").exists() and len(runtime.asked) == interruption:
            raise KeyboardInterrupt
        return runtime(path, inputs)

    interruption = 20
    with pytest.raises(KeyboardInterrupt):
        onnxrecipe.probe(model, "chip.yaml", runtime=board)
    assert "HardSwish" not in ops(onnxrecipe.apply("chip.yaml", model).model)
    interruption = None
    assert len(limits(model, board)) == 2 and len(runtime.asked) == len(set(runtime.asked))
    assert [each.name for each in Path().iterdir()] == ["chip.yaml"]


def test_an_edited_recipe_is_not_replaced_but_can_be_extended():
    limits(one("HardSwish(x)"), Chip(chip.lacks_hardswish))
    edited = Path("chip.yaml").read_text() + "# reviewed\n"
    Path("chip.yaml").write_text(edited)
    runtime, model = Chip(chip.lacks_hardswish, chip.dilations), chain(30, _3="HardSwish ({})", _20=DILATED)
    with pytest.raises(onnxrecipe.InputError, match="was edited"):
        onnxrecipe.probe(model, "chip.yaml", runtime=runtime)
    Path("more").mkdir()
    assert onnxrecipe.probe(model, "more/chip 2.yaml", runtime=runtime, extends="chip.yaml").limits == 1
    assert onnxrecipe.apply("more/chip 2.yaml", model, runtime=runtime).checks[-1].verified
    assert Path("chip.yaml").read_text() == edited


def test_a_message_stays_text_and_holds_no_folder():
    def rude(model):
        if model.of("HardSwish"):
            raise ValueError(
                f"error in {model.path} at /home/someone/sdk/ops.c: \x1b[31m'\"\n$x\nerror: - use: [a] # {{"
            )

    [limit] = limits(one("HardSwish(x)"), Chip(rude))
    assert limit["because"] == "is rejected (error: - use: [a] # {)"


def test_a_broken_command_writes_nothing(cli):
    assert cli("probe", DETECTOR, "--runtime", "false", "-o", "chip.yaml").status == 2
    assert not list(Path().iterdir())


@pytest.mark.skipif(not OPENCV, reason="OPENCV_PYTHON names no Python with OpenCV 4.6")
def test_the_real_opencv():
    model = graph(
        """g (float[1,3,8,8] x, float[4,3,3,3] w, float[6] k) => (float[1,4,6,6] y)
        <float low = {0}, float high = {6}> {
        c = Conv(x, w) r = Clip(c, low, high) y = LayerNormalization(r, k, k) }""",
        weights="w k",
    )
    opencv = {"runtime": "opencv", "runtime_python": OPENCV}
    assert not onnxrecipe.verify(model, **opencv)
    probed(model, **opencv)
    assert onnxrecipe.apply("chip.yaml", model, **opencv).checks[-1].verified
    onnx.checker.check_model(onnxrecipe.apply("chip.yaml", model).model)
