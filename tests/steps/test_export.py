"""The export step."""

import csv
import json

import pytest
import yaml
from support import graph, recipe_text, refusal, result_of

import onnxrecipe

TABLE = """
- export:
    inputs: IN
    ops:
      Relu: ACT
      LeakyRelu:
        - {op: ACT, where: attr.alpha == 0}
        - {op: LEAKY, where: attr.alpha < 1, fields: {param: {slope: attr.alpha}}}
      Add: {refuse: no adder}
    record:
      name: node.label
      op: node.op
      dims: shape(node.outputs[0])
      reads: node.providers or None
"""

MODEL = graph("g (float[1,4] x) => (float[1,4] y) { r = Relu(x) y = LeakyRelu(r) }")

RECORDS = [
    {"name": "x", "op": "IN", "dims": [1, 4]},
    {"name": "r", "op": "ACT", "dims": [1, 4], "reads": ["x"]},
    {"name": "y", "op": "LEAKY", "dims": [1, 4], "reads": ["r"], "param": {"slope": 0.01}},
]


@pytest.mark.parametrize(("ending", "read"), [("json", json.loads), ("yaml", yaml.safe_load)])
def test_a_table(tmp_path, ending, read):
    result_of(TABLE, MODEL, output=tmp_path / f"out.{ending}")
    assert read((tmp_path / f"out.{ending}").read_text()) == RECORDS


@pytest.mark.parametrize(
    ("name", "cell"), [("=1+1", "'=1+1"), ("@x", "'@x"), ("0473", "'0473"), ("472", "472"), ('a,"b', 'a,"b')]
)
def test_in_csv_a_name_stays_text(tmp_path, name, cell):
    result_of(f"- rename: {{y: {json.dumps(name)}}}" + TABLE, MODEL, output=tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        assert list(csv.DictReader(file))[2] == {
            "name": cell,
            "op": "LEAKY",
            "dims": "[1, 4]",
            "reads": '["r"]',
            "param.slope": "0.01",
        }


def test_every_problem_is_reported_in_one_run():
    model = graph("""g (float[N,4] x) => (float[N,4] y) {
        [t1] a = Tanh(x) [t2] b = Tanh(a) c = LeakyRelu<alpha=2.0>(b) d = Add(c, c) y = Relu(d) }""")
    message = refusal(TABLE, model)
    for part in ("Tanh, 2 nodes (t1, t2)", "attr.alpha is 2.0", "no adder", "[N, 4] has a dim that is dynamic"):
        assert part in message


def test_extends_merges_and_null_deletes(tmp_path):
    (tmp_path / "base.yaml").write_text(recipe_text("- rename: {y: out}" + TABLE))
    steps = (
        "- export: {extends: ./base.yaml, inputs: null, ops: {Relu: RELU}, record: "
        "{dims: null}, document: {n: len(records), all: records}}"
    )
    (tmp_path / "r.yaml").write_text(recipe_text(steps))
    document = onnxrecipe.apply(tmp_path / "r.yaml", MODEL).document
    assert (document["n"], document["all"][0], document["all"][1]["name"]) == (2, {"name": "r", "op": "RELU"}, "out")
