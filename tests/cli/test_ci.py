"""What a team runs in CI: `apply --check`, and `test` on folders."""

from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from support import DETECTOR, ROOT, recipe_text, rule, saved_recipe

from onnxrecipe.steps import STEPS

TESTS = """tests:
  - {name: "a \\e<b>", model: "g (float[2] x) => (float[2] y) { y = Relu(x) }"}
"""


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("steps", "output", "spoilt"),
    [
        ("- use: fold_batchnorm", "o.onnx", "o.onnx"),
        ("- weights: {storage: external}", "o.onnx", "o.onnx.data"),
        ("- use: [simplify, pimcomp]", "o.json", "o.json"),
    ],
)
def test_check_exits_1_unless_every_file_is_current_and_writes_nothing(cli, steps, output, spoilt):
    model = ROOT / "models" / ("external_data.onnx" if spoilt.endswith("data") else "mobilenetv2_tiny.onnx")
    command = ["apply", saved_recipe(steps), model, "-o", output, "--verify", "off"]
    assert "is missing" in cli(*command, "--check").err
    assert (Path(output).exists(), cli(*command).status, cli(*command, "--check").status) == (False, 0, 0)
    Path(spoilt).write_bytes(Path(spoilt).read_bytes() + b"\0")
    before, outcome = files(), cli(*command, "--check")
    assert (outcome.status, f"{spoilt} is not what the recipe gives now" in outcome.err, files()) == (1, True, before)


def test_check_says_when_only_the_recipe_is_another(cli):
    command = ["apply", saved_recipe("- use: fold_batchnorm"), DETECTOR, "-o", "o.onnx", "--verify", "off"]
    cli(*command)
    saved_recipe("- use: fold_batchnorm  # a comment makes no difference")
    assert cli(*command, "--check").status == 0
    saved_recipe("- use: [fold_batchnorm, fold_pad]")
    assert "records another recipe" in cli(*command, "--check").err


def test_a_folder_is_tested_and_the_verdicts_are_junit(cli):
    written = {
        "good.yaml": recipe_text(rule("y = Relu(x)", "y = Max(x, 0)")) + TESTS,
        "in side/wrong.yml": recipe_text(rule("y = Relu(x)", "y = Abs(x)")) + TESTS,
        "typo.yaml": "version: 1\nstpes: []\n",
        "labels.yaml": "names: [cat, dog]\n",
        ".github/ci.yaml": "steps: 3\n",
    }
    for name, text in written.items():
        Path("team", name).parent.mkdir(parents=True, exist_ok=True)
        Path("team", name).write_text(text, encoding="utf-8")
    outcome = cli("test", "team", "--junit", "out.xml")
    assert (outcome.status, outcome.out.splitlines()[-1]) == (2, "1 passed, 1 failed; 1 recipe could not be loaded")
    suites = {suite.get("name"): suite.get("failures") for suite in ElementTree.parse("out.xml").getroot()}
    assert suites == {"team/good.yaml": "0", "team/in side/wrong.yml": "1", "team/typo.yaml": "1"}
    assert cli("check", "team/in side").status == 0


def test_an_empty_folder_and_a_junit_file_that_is_a_recipe_are_refused(cli):
    Path("empty").mkdir()
    assert "holds no recipe" in cli("test", "empty").err
    assert "takes an .xml file" in cli("test", "--junit", saved_recipe("- fold: {}"), "fold_pad").err


def test_a_bad_value_is_blamed_on_set_and_not_on_the_recipe(cli):
    message = cli("apply", "set_size", DETECTOR, "--set", "height=1.5", "--set", "width=64").err
    assert ("--set height=1.5" in message, ".yaml:" in message) == (True, False)


def test_an_unknown_step_gets_all_the_steps_to_choose_from(cli):
    message = cli("check", saved_recipe("- xyzzy: {}")).err
    assert [step for step in STEPS if step not in message] == []


def test_the_hook_passes_over_other_yaml(cli):
    Path("labels.yaml").write_text("names: [cat, dog]")
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_bytes())
    assert cli(*hook["entry"].split()[1:], "labels.yaml").status == 0
    assert cli("check", "labels.yaml", saved_recipe("- fold: {}")).status == 0
    assert cli("check", "labels.yaml").status == 2


def test_junit_tells_tests_of_one_name_apart(cli):
    test = "\n- {name: twice, model: 'g (float[2] x) => (float[2] y) { y = Relu (x) }'}"
    cli("test", saved_recipe("- fold: {}", "tests:" + test * 2), "r.yaml", "--junit", "r.xml")
    names = [case.get("name") for case in ElementTree.parse("r.xml").iter("testcase")]
    assert names == ["twice", "twice (2)", "twice (3)", "twice (4)"]
