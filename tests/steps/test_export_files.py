"""Exports that write files."""

import numpy as np
import onnx
import pytest
from support import graph

import onnxrecipe

WEIGHT = np.arange(6, dtype=np.float32).reshape(2, 3)
MODEL = graph(
    """g (float[1,2] x) => (float[1,3] y, float[1,3] m) <float[2,3] w = {0, 1, 2, 3, 4, 5}> {
        m = MatMul (x, w)  r = LeakyRelu <alpha = 0.5> (m)  y = Add (r, m)
    }"""
)
OPS = {"MatMul": {"op": "dot", "operands": "node.inputs"}, "LeakyRelu": {"op": "act", "ignore": "alpha"}, "Add": "add"}
WIRING = {"op": "node.op", "reads": "node.reads", "writes": "node.writes"}


def exported(output, files, model=MODEL, imports=(), **keys):
    table = {"ops": OPS, "constants": "const", "record": WIRING, "files": files} | keys
    return onnxrecipe.apply({"version": 1, "import": list(imports), "steps": [{"export": table}]}, model, output=output)


def written(code, folder, **keys):
    exported(folder / "net.out", {"out": code}, **keys)
    return (folder / "net.out").read_bytes()


def test_constants_and_fan_outs_are_records_and_an_output_keeps_its_name(tmp_path):
    code = """[f"{r['op']} {join(r['reads'], ',')} {join(r['writes'], ',')}" for r in records]"""
    lines = written(code, tmp_path, fan_out="split").decode().splitlines()
    assert lines == ["const  w", "dot x,w m_2", "split m_2 m_0,m_1,m", "act m_0 r", "add r,m_1 y"]


@pytest.mark.parametrize(
    ("code", "data"),
    [
        ('["é", None, [[array([1, 256], "int16")]]]', "é\n".encode() + b"\x01\x00\x00\x01"),
        ("weights()", WEIGHT.tobytes()),
        ('[streamed(weights()[0], "float16", [1, 0])]', WEIGHT.T.astype("<f2").tobytes()),
        ('[as_lines(weights()[0], ".1f", 4)]', b"0.0, 1.0, 2.0, 3.0,\n4.0, 5.0,\n"),
        ('[as_lines(array([-inf, 2.0]), "g", words={"inf": "HUGE"})]', b"-HUGE, 2,\n"),
        ('[pack_bits([1, -1, 2], 4), as_bytes("ab")]', b"\xf1\x02ab"),
        ('[f"{255:04x} {0.5:.2e}"]', b"00ff 5.00e-01\n"),
        ('identifiers(["a b", "a_b", "1", "int", ""], ["int"])', b"a_b_2\na_b\nt1\nint_2\nt\n"),
    ],
)
def test_what_a_file_holds(code, data, tmp_path):
    assert written(code, tmp_path) == data


def test_the_memory_plan_reuses_a_place_only_after_its_last_reader(tmp_path):
    nodes = "a = Relu (x)  b = Relu (a)  c = Relu (b)  d = Relu (c)  y = Add (d, b)"
    model = graph(f"g (float[3] x) => (float[3] y) {{ {nodes} }}")
    table = {"ops": {"Relu": "act", "Add": "add"}, "record": WIRING | {"sizes": "[3]"}, "imports": ["exports"]}
    let = 'offsets, total = memory_plan(records, ["y"], 4)'
    text = written("[str([offsets[key] for key in offsets] + [total])]", tmp_path, model=model, let=let, **table)
    assert text == b"[0, 4, 0, 8, 0, 12]\n"


def test_all_files_are_written_and_are_not_called_checked(tmp_path):
    result = exported(tmp_path / "net.b", {"a": '["one"]', "b": '["two"]'})
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"net.a": "one\n", "net.b": "two\n"}
    assert (result.checks[-1].subject, result.checks[-1].evidence) == ("the export", "none")


@pytest.mark.parametrize(
    ("files", "keys", "message"),
    [
        ({"a": "[]", "b": "[1.5]"}, {}, "a file holds text, arrays and constants"),
        ({"a": '[streamed(array([1e6]), "float16")]'}, {}, "float16 cannot hold"),
        ({"a": "[pack_bits([16], 4)]"}, {}, "4 bits cannot hold"),
        ({"a": "[]"}, {"ops": OPS | {"LeakyRelu": "act"}}, "alpha, which the entry neither reads nor lists"),
        ({"b": "[]"}, {}, r"\.b"),
    ],
)
def test_a_refusal_writes_no_file(files, keys, message, tmp_path):
    with pytest.raises(onnxrecipe.Error, match=message):
        exported(tmp_path / "net.a", files, **keys)
    assert not list(tmp_path.iterdir())


def test_an_ending_that_a_document_does_not_have_is_an_error(tmp_path):
    recipe = {"version": 1, "steps": [{"export": {"ops": dict.fromkeys(OPS, "layer")}}]}
    with pytest.raises(onnxrecipe.InputError, match="json"):
        onnxrecipe.apply(recipe, MODEL, output=tmp_path / "net.param")


def test_a_second_file_is_replaced_only_if_an_earlier_export_wrote_it(tmp_path):
    for name in "main.c", "main.h":
        (tmp_path / name).write_text("mine\n")
    with pytest.raises(onnxrecipe.InputError, match="not from an earlier one"):
        exported(tmp_path / "main.c", {"c": '["ours"]', "h": '["ours"]'})
    for line in "old", "new":
        exported(tmp_path / "net.c", {"c": '["ours"]', "h": f'["{line}"]'})
    assert [(tmp_path / name).read_text() for name in ("main.h", "net.h")] == ["mine\n", "new\n"]


def test_a_second_file_does_not_replace_the_input(tmp_path):
    onnx.save(MODEL, tmp_path / "net.onnx")
    with pytest.raises(onnxrecipe.InputError):
        exported(tmp_path / "net.a", {"a": "[]", "onnx": "[]"}, tmp_path / "net.onnx")
    assert onnx.load(tmp_path / "net.onnx") == MODEL
