"""Recipes as people save them, and their mistakes."""

import pytest
from support import apply, dims, graph, names, ops, recipe_text, refusal, result_of, rule

import onnxrecipe
from onnxrecipe.commands.applying import load_recipe

MODEL = graph("g (float[1,4] x) => (float[1,4] y) { y = Abs(x) }")

CLEAN = """version: 1
description: 替换 Abs
steps:
  - rewrite:
      match: |
        y = Abs(输入)
      replace: |
        y = Max(输入, Neg(输入))
      tolerance: 1e-5
"""


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        f"# 注释\n---\n{CLEAN}...\n".encode(),
        CLEAN.replace("- rewrite:", "- rewrite: &rule  # a comment").encode(),
    ],
)
def test_a_recipe_as_users_save_it_gives_the_same_bytes(tmp_path, data):
    (tmp_path / "r.yaml").write_bytes(CLEAN.encode())
    (tmp_path / "my recipes").mkdir()
    (tmp_path / "my recipes/r.yml").write_bytes(data)
    clean, other = (
        onnxrecipe.apply(tmp_path / name, MODEL, verify="off").model for name in ("r.yaml", "my recipes/r.yml")
    )
    assert ops(other) == ["Neg", "Max"]
    assert other == clean


@pytest.mark.parametrize("name", ["472", "0473", "1.10", "on", "1e5"])
def test_a_name_keeps_its_text(name):
    assert names(apply(f"- rename: {{y: {name}}}\n- expose: [{name}]", MODEL).graph.output) == [name]


def mistakes(tmp_path, text):
    path = tmp_path / "r.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(onnxrecipe.InputError) as caught:
        load_recipe(str(path), {})
    return str(caught.value).replace(f"{tmp_path}/", "")


BOMB = "".join(f"k{index}: &a{index} [{', '.join([f'*a{index - 1}' if index else '0'] * 9)}]\n" for index in range(12))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "r.yaml is empty"),
        ("version: 1\nsteps:\n\t- fold: {}", "r.yaml:3:1: there is a tab"),
        ("version: 1\nsteps: []\nsteps: []", 'r.yaml:3:1: duplicate key "steps"'),
        ("version: 2\nnovelty: 1", "r.yaml:1:10: the recipe is of version 2"),
        ("version:\xa01\nsteps: []", "r.yaml:1:9: this is a no-break space"),
        ("```yaml\nversion: 1", "Markdown fence"),
        ("version: '1'\nsteps: []", "without quotes"),
        ("steps: []", 'needs the key "version"'),
        ("version: 1\nstpes: []", 'r.yaml:2:1: unknown key "stpes"\n  Did you mean "steps"?'),
        ("version: 1\nsteps: []\n---\nversion: 1", "a second one begins"),
        ("version: 1\nsteps: !!python/object:os.system []", "no YAML tags"),
        ("version: 1\ndescription: 替换".encode("gbk"), "Save it as UTF-8"),
        (BOMB, "with its aliases expanded"),
        ("a: " + "[" * 50 + "]" * 50, "nested more than"),
        ("#" * 1_000_001, "too large"),
        (recipe_text("- opset: new"), '"opset" takes a whole number or a map, not new'),
        (recipe_text("- opset: 999"), "cannot convert to opset 999"),
        (recipe_text("- fold: {}\n  opset: 13"), "cannot be both fold and opset"),
        (recipe_text("- use: r.yaml"), "in a cycle: r.yaml -> r.yaml"),
        (recipe_text("- use: fold_batchnrom"), 'Did you mean "fold_batchnorm"?'),
        (
            recipe_text("- use: {recipe: set_batch, with: {bacth: 1}}"),
            'r.yaml:4:35: set_batch has no parameter "bacth"',
        ),
        (recipe_text("- shapes: {batch: $n}"), 'unknown parameter "$n"'),
        (recipe_text("- shapes: {batch: n}", "params: {n: {default: 1}}"), "write $n"),
        (recipe_text("- shapes: {batch: 0}"), "0 is not a size"),
        (recipe_text("- require: {where: [is_const(a, b)]}"), "YAML splits text at each comma"),
        (recipe_text("- require: " + "-" * 100 + "1"), "nested more than"),
        (recipe_text(rule("y = Rellu(x)", "y = x")), 'r.yaml:6:11: unknown op "Rellu"\n  Did you mean "Relu"?'),
        (recipe_text(rule("y = Conv(x, w, stride=s)", "y = x")), 'Did you mean "strides"?'),
        (
            recipe_text(rule("y = Relu(x)", "y = Add(x, wieght)", let="weight = 1")),
            'r.yaml:8:18: unknown name "wieght"',
        ),
        (recipe_text(rule("y = Relu(x)", "y = x + Abs(x)")), "Write Add(a, b)"),
        (recipe_text(rule("y = Relu(x)", "y = x", where="dtype(x) == 'float'")), 'Did you mean "float32"?'),
        (recipe_text("- fold"), "`- fold: {}`"),
        (recipe_text(rule("y = Relu(x)", "z = x")), "assigns none of the pattern's results"),
        (recipe_text(rule("y = Relu(x)", "z = x  # no new_output")), "assigns none of the pattern's results"),
        (recipe_text(rule("y = Relu(x)", "y = Add(x)")), "Add needs its input B"),
        (recipe_text(rule("y = Relu(x)", "y = x", where="x.shape == [1]")), "Write shape(x)"),
        (recipe_text(rule("y = Relu(x)", "y = x", where="rank(x, 1)")), "It is rank(x)"),
        (recipe_text(rule("y = Relu(x)", "y = x", where="Relu(x)")), "makes a node"),
        (recipe_text(rule("a = Relu(x); y = Relu(z)", "y = z")), "shares no tensor"),
        (recipe_text("- export: {ops: {Relu: R}}\n- fold: {}"), "no step can follow an export"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_is_named(tmp_path, text, expected):
    assert expected in mistakes(tmp_path, text)


def test_all_mistakes_come_in_one_run(tmp_path):
    steps = rule("y = Rellu(x)", "y = Tanhh(x)", where="rnak(x)", expcet=1) + "- opset: []\n- rename: {a: $b}\n"
    places = [line.split(": ")[0] for line in mistakes(tmp_path, recipe_text(steps)).splitlines() if line[0] != " "]
    assert places == [f"r.yaml:{place}" for place in ("6:11", "8:11", "10:7", "11:5", "12:10", "13:15")]


PARAMS = "params: {n: {type: dim, default: 2}, which: {default: null}, k: {default: 0.5}}"


def test_parameters_in_values_keys_and_code():
    steps = "- shapes: {inputs: {$which: [$n, 4]}}\n- append:\n    nodes: y = Mul(x, k)"
    assert dims(apply(steps, MODEL, header=PARAMS).graph.input[0]) == [2, 4]
    assert dims(apply(steps, MODEL, header=PARAMS, params={"n": "B", "which": "x"}).graph.input[0]) == ["B", 4]


@pytest.mark.parametrize(
    ("params", "expected"), [({"k": "big"}, "is of type float"), ({"whch": "x"}, 'Did you mean "which"')]
)
def test_a_bad_parameter(params, expected):
    assert expected in refusal("- fold: {}", MODEL, onnxrecipe.InputError, header=PARAMS, params=params)


def test_use_takes_a_path_relative_to_the_file(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/base.yaml").write_text(recipe_text("- shapes: {batch: $n}", PARAMS))
    (tmp_path / "sub/r.yaml").write_text(
        recipe_text("- use: {recipe: ./base.yaml, with: {n: 5}}\n- opset: 18\n  when: opset() > 17")
    )
    result = onnxrecipe.apply(tmp_path / "sub/r.yaml", MODEL, verify="off").model
    assert (dims(result.graph.input[0]), result.opset_import[0].version) == ([5, 4], 17)


def test_a_misspelt_op_of_onnxruntime_gets_a_suggestion_and_no_refusal():
    def warnings(op):
        model = graph("g (float[4] x) => (float[4] y) { y = Neg(x) }")
        return " ".join(result_of(rule(f"y = com.microsoft.{op}(x)", "y = x"), model).warnings)

    assert 'Did you mean "FastGelu"?' in warnings("FastGleu")
    assert "Did you mean" not in warnings("FastGelu")
