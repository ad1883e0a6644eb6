"""Text, JSON and Markdown."""

import json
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
