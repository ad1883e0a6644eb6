"""Text, JSON, Markdown and HTML."""

import json
from html.parser import HTMLParser
from pathlib import Path

from support import (
    DETECTOR,
    graph,
    rule,
    save,
    saved_recipe,
)


def test_several_models_a_dry_run_and_a_json_report(cli):
    Path("empty.onnx").touch()
    outcome = cli("apply", "fold_batchnorm", "empty.onnx", DETECTOR, "-o", "out", "--report", "report.json")
    report = json.loads(Path("report.json").read_text())
    assert (outcome.status, report["version"], [each["exit_status"] for each in report["models"]]) == (2, 1, [2, 0])
    assert report["models"][1]["steps"][0]["matches"] == 1
    assert Path("out/detector.fold_batchnorm.onnx").exists()
    assert cli("apply", "fold_batchnorm", DETECTOR, "-o", "dry.onnx", "--dry-run").status == 0
    assert not Path("dry.onnx").exists()


def test_odd_names_stay_text(cli):
    model = graph("g (float[1] x) => (float[1] y) { y = Abs(x) }")
    model.graph.node[0].name = model.graph.node[0].output[0] = model.graph.output[0].name = '\x1b[2J"]<b>|`\nend'
    cli(
        "apply",
        saved_recipe("- shapes: {batch: 2}\n" + rule("y = Abs(x)", "y = Max(x, Neg(x))")),
        save("m.onnx", model),
        "--report",
        "r.md",
    )
    report = Path("r.md").read_text(encoding="utf-8")
    assert report.count("```") == 2
    assert "<b>|" not in report
    assert '2J"' not in report.partition("```mermaid")[2]
    for arguments in (["inspect", "m.onnx", "--shapes"], ["explain", "r.yaml", "m.onnx"]):
        out = cli(*arguments).out
        assert "\x1b" not in out
        assert r"\x1b[2J" in out


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data + "\n"


TRAP = '"><script src=//x>&amp;</svg><img onerror=a>'


def trapped(text):
    model = graph(text)
    for node in model.graph.node:
        node.name = f"{TRAP}{node.op_type}"
    model.graph.node[0].input[0] = model.graph.input[0].name = TRAP
    return save("m.onnx", model)


def assert_inert(page):
    assert {"script", "img", "a", "iframe"}.isdisjoint(page.tags)
    assert [pair for pair in page.attributes if pair[0] in ("src", "href", "onerror")] == [("href", "data:,")]


def test_a_page_has_the_steps_the_evidence_the_misfits_and_two_pictures_of_each_rule(cli):
    steps = rule("y = Abs(x)", "y = Max(x, Neg(x))", id="ours") + "- target: {ops: [Max, Mul]}"
    model = trapped("g (float[2] x) => (float[2] y) { a = Abs(x) y = Neg(a) }")
    assert cli("apply", saved_recipe(steps), model, "--report", "r.html").status == 0
    page = Page("r.html")
    assert_inert(page)
    assert page.tags.count("svg") == 4
    for text in (
        "rewrite ours",
        "verified",
        "Neg, 2 nodes",
        'lowered by rule "neg-by-mul"',
        f"{TRAP}Neg",
        "float32[2]",
    ):
        assert text in page.text


def test_a_page_of_a_refusal_says_what_is_left(cli):
    model = trapped("g (float[2] x) => (float[2] y) { a = Cos(x) y = Neg(a) }")
    assert cli("apply", saved_recipe("- target: {ops: [Mul]}"), model, "--report", "r.html").status == 1
    page = Page("r.html")
    assert_inert(page)
    left = page.text.partition("What cannot be made to fit")[2].partition("What did not fit")[0]
    assert f"Cos, 1 node\n{TRAP}Cos" in left
    assert "Neg" not in left


def test_a_page_draws_only_the_start_of_a_large_replacement(cli):
    steps = rule("y = Relu(x)", "for i in range(100):;     x = Relu(x); y = x")
    model = save("m.onnx", graph("g (float[2] x) => (float[2] y) { y = Relu(x) }"))
    assert cli("apply", saved_recipe(steps), model, "--report", "r.html").status == 0
    assert "and 60 more nodes" in Page("r.html").text
