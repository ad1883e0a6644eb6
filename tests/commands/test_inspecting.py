"""`inspect`."""

import ast
import json

import pytest
from support import (
    DETECTOR,
    REAL_MODELS,
    graph,
    needs_shared,
    real,
    result_of,
    rule,
    save,
)

from onnxrecipe.errors import Place
from onnxrecipe.graph import serialization
from onnxrecipe.lang import expansion, printing
from onnxrecipe.lang.scope import Scope
from onnxrecipe.lang.syntax import Source
from onnxrecipe.lang.tree import Let
from onnxrecipe.rewrite.rule import Found, Query, Search


@needs_shared
def test_inspect_shows_symbolic_shapes_and_takes_overrides(cli):
    model = real("speech_encoder_opset13")
    first_conv = [
        next(
            line
            for line in cli("inspect", model, "--shapes", *extra).out.splitlines()
            if "Conv " in line and "from" in line
        )
        for extra in ([], ["--input", "x=1,8,80"])
    ]
    assert "[N, 8, T - 2, 80]" in first_conv[0]
    assert "[1, 8, 6, 80]" in first_conv[1]


def test_inspect_names_only_the_first_node_responsible(cli):
    model = graph("""<ir_version: 8, opset_import: ["": 17, "acme": 1]> g (float[?,4] x, float[3] z) => (float[A] y) {
        [odd] a = acme.Thing(x) b = Relu(a) [clash] c = Add(x, z) y = Add(b, c) }""")
    found = json.loads(cli("inspect", save("m.onnx", model), "--shapes", "--json").out)
    assert [(each["kind"], each["node"]) for each in found["problems"]] == [
        ("unknown", "odd"),
        ("contradiction", "clash"),
    ]
    assert found["inputs"][0]["shape"] == [None, 4]


def test_around_prints_a_pattern_that_matches(cli):
    pattern = cli("inspect", DETECTOR, "--around", "Concat_4").out
    assert "Slice(x, starts=[0, 0]" in pattern
    last = pattern.splitlines()[-1].partition(" =")[0]
    assert result_of(rule(pattern, f"{last} = Identity({last})"), DETECTOR).steps[0].matches == 1


@needs_shared
@pytest.mark.parametrize("name", REAL_MODELS)
def test_around_pastes_back_on_real_models(name):
    model = serialization.load(real(name))
    for node in {node.op_type: node for node in model.graph if node.op_type != "Constant"}.values():
        pattern = printing.neighbourhood(model, node, 1)
        query = Query(expansion.pattern(Source(pattern, Place("pasted", 1, 1)), Scope()), (), Let())
        assert any(isinstance(each, Found) and node in each.match.nodes for each in Search(model, query).all()), pattern


def test_around_takes_an_op_and_tells_the_size_of_a_pool(cli):
    out = cli("inspect", DETECTOR.with_name("digits.onnx"), "--around", "MaxPool").out
    assert "MaxPool(relu, kernel_shape=[2, 2], strides=[2, 2])" in out
    assert "Conv(maxpool, w, b, " in out


def test_any_lines_of_the_graph_are_a_pattern(cli):
    lines = cli("inspect", DETECTOR, "--graph").out.splitlines()
    assert len(lines) == 19 + 2
    assert "# Conv_9: float32[1, 16, 16, 16]; w2 float32[16, 8, 3, 3]" in lines[10]
    assert (
        result_of(rule("\n".join(lines[10:13]).replace("; ", ", "), "coarse = Relu(c2)"), DETECTOR).steps[0].matches
        == 1
    )


@needs_shared
@pytest.mark.parametrize("name", REAL_MODELS)
def test_the_graph_of_a_real_model_is_code_with_a_line_for_each_node(name):
    model = serialization.load(real(name))
    statements = ast.parse("\n".join(line.strip() for line in printing.listing(model))).body
    assert len(statements) == sum(node.op_type != "Constant" for node in model.nodes())
