"""The docs' examples run, and the docs list what the code has."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import textwrap
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from support import ROOT, graph, needs_shared, real, result_of, run

from onnxrecipe import bundle, limits
from onnxrecipe.commands import authoring
from onnxrecipe.lang.functions import FUNCTIONS
from onnxrecipe.recipe import document
from onnxrecipe.steps import STEPS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OPENCV = os.environ.get("OPENCV_PYTHON")
SCHEMA = json.loads(bundle.SCHEMA.read_bytes())


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def run_console(cli, block):
    """Each `$` line has to print the lines below it. `...` stands for anything."""
    for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", block):
        program, *arguments = shlex.split(command)
        if program == "onnxrecipe":
            printed = "".join(cli(*arguments)[1:])
            printed = re.sub(r"(?m)^the runtime is at call .*\n", "", printed)  # progress, on a slow machine
        else:
            printed = subprocess.run([program, *arguments], capture_output=True, text=True).stdout
        pattern = re.escape(shown).replace("\\.\\.\\.\\\n", ".*").replace("\\.\\.\\.", ".*")
        assert re.fullmatch(pattern, printed, re.DOTALL), f"$ {command}\n{printed}"


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_examples_and_links(cli, path):
    for folder in ("models", "recipes"):
        shutil.copytree(ROOT / folder, folder)
    Path("docs").mkdir()
    if OPENCV:
        Path(".venv-opencv").symlink_to(Path(OPENCV).parent.parent)
    text = path.read_text(encoding="utf-8")
    for language, title, block in re.findall(r'(?ms)^```(\w+)(?: title="(.*?)")?\n(.*?)^```', text):
        if language == "console" and ".venv-opencv" in block and not OPENCV:
            continue
        if language == "console":
            run_console(cli, block)
        elif language == "python":
            exec(block, {})
        elif language == "yaml" and not block.startswith("#"):
            whole = block if block.startswith("version") else "version: 1\nsteps:\n" + textwrap.indent(block, "  ")
            Path(title or "docs/example.yaml").write_text(whole, encoding="utf-8")
            outcome = cli("test", title or "docs/example.yaml")
            assert outcome.status == 0, outcome
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = (path.parent / target if target else path).read_text(encoding="utf-8")
        assert not anchor or anchor in [
            title.lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", linked)
        ]


@needs_shared
def test_the_tutorial_ends_on_a_real_model(cli):
    text = page("tutorial.md")
    Path("silu.yaml").write_text(re.findall(r'(?s)title="silu.yaml"\n(.*?)```', text)[-1], encoding="utf-8")
    shutil.copy(real("yolox_nano_focus"), "yolox_nano.onnx")
    run_console(cli, re.search(r"(?s)```text\n(.*?)```", text)[1])


@needs_shared
def test_the_export_tutorial_ends_on_mnist(cli):
    shutil.copy(real("mnist_cntk"), "mnist.onnx")
    run_console(cli, re.search(r"(?s)```text\n(.*?)```", page("export.md"))[1])


def test_the_first_command_of_the_readme(cli):
    command = re.search(r"bin/onnxrecipe (.*)", (ROOT / "README.md").read_text(encoding="utf-8"))[1]
    for folder in ("models", "recipes"):
        shutil.copytree(ROOT / folder, folder)
    assert "wrote models/detector.yolov5_resize.onnx" in cli(*shlex.split(command)).out


def test_the_step_that_the_architecture_page_adds_works(monkeypatch):
    module = {}
    exec(re.search(r"(?s)```python\n(.*?)```", page("architecture.md"))[1], module)
    monkeypatch.setitem(STEPS, "precision", lambda item, context: module["load"](item["except_nodes"], context))
    model = graph("g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }")
    result = result_of("- precision: {except_nodes: w}", model, verify="rules")
    assert run(result.model, {"x": np.zeros(2, np.float32)})[0].tolist() == [-1, -2]
    assert [check.subject for check in result.checks] == ["the final model"]


def test_the_catalogue_is_current():
    assert page("catalogue.md") == runpy.run_path(str(ROOT / "docs/make_catalogue.py"))["catalogue"]()


def test_each_bundled_recipe_stands_under_one_problem():
    assert sorted(name for names in authoring.catalogue().values() for name in names) == list(bundle.recipes())


def test_every_function_is_documented():
    assert set(re.findall(r"`(\w+)\(", page("code.md").partition("## Functions")[2])) - {"Cast"} == {
        *FUNCTIONS,
        "load",
        "matches",
    }


def keys_under(schema):
    """The keys of a part of the schema, at any depth. A part that it refers to by name is documented by itself."""
    keys = set()
    json.loads(json.dumps(schema), object_hook=lambda part: keys.update(part.get("properties", ())) or part)
    return keys


def documented(text):
    """The words that stand as code by themselves, or as a key in YAML."""
    return {*re.findall(r"`(\w+)`", text), *re.findall(r"(?m)(?:^[ -]*|[{`]|, )(\w+):\s", text)}


def section(name, title):
    [found] = [part for part in re.split(r"(?m)^## ", page(name)) if title in part.partition("\n")[0].split()]
    return found


STEP_SCHEMAS = SCHEMA["definitions"]["step"]["properties"]


def test_the_schema_has_the_steps_of_the_code():
    assert set(STEP_SCHEMAS) == {*STEPS, "when", "repeat", "accept_doubts"}


@pytest.mark.parametrize("step", sorted(STEPS.keys() - {"rewrite", "export", "target"}))
def test_each_key_of_a_step_is_documented_in_its_section(step):
    assert keys_under(STEP_SCHEMAS[step]) | {step} <= documented(section("steps.md", step))


@pytest.mark.parametrize(
    ("schema", "name", "title"),
    [
        ({"properties": dict.fromkeys([*SCHEMA["properties"], "when", "repeat"])}, "recipes.md", "Recipes"),
        (SCHEMA["definitions"]["param"], "recipes.md", "Parameters"),
        (SCHEMA["definitions"]["rule"], "recipes.md", "Rules"),
        (SCHEMA["definitions"]["op"], "recipes.md", "Ops"),
        (SCHEMA["definitions"]["test"], "recipes.md", "Tests"),
        (SCHEMA["definitions"]["selection"], "steps.md", "expose"),
        (SCHEMA["definitions"]["recipe"], "steps.md", "use"),
        (SCHEMA["definitions"]["entry"], "export.md", "Reference"),
        (STEP_SCHEMAS["export"], "export.md", "Reference"),
        (SCHEMA["definitions"]["form"], "targets.md", "Reference"),
        (STEP_SCHEMAS["target"], "targets.md", "Reference"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_other_key_is_documented_in_its_section(schema, name, title):
    assert keys_under(schema) <= documented(section(name, title))


# The first words of each row of the limits page, and the limits that it states, in its order.
LIMIT_ROWS = {
    "A recipe, with": "RECIPE_BYTES",
    "A text or": "TEXT_BYTES",
    "YAML values": "YAML_VALUES",
    "Nesting": "NESTING",
    "Recipes used": "RECIPES_USED USE_DEPTH",
    "A pattern": "PATTERN_NODES PATTERN_DEFINITIONS PATTERN_ALTERNATIVES",
    "Tries of the matcher": "MATCHER_STEPS",
    "Steps of code": "EXPRESSION_STEPS RUN_STEPS RUN_STEPS_PER_NODE EXPORT_STEPS_PER_NODE",
    "Array elements": "ARRAY_ELEMENTS RUN_ELEMENTS ELEMENTS_PER_WEIGHT_ELEMENT",
    "A whole number": "INTEGER_BITS",
    "Rewrites": "REWRITES REWRITES_PER_NODE",
    "Rounds": "STEP_ROUNDS ROUND_NODES ROUND_NODES_PER_NODE",
    "Nodes that rules": "NODES NODES_PER_NODE",
    "Inlining": "EXPANDED_NODES UNROLLED_ROUNDS",
    "A target's search": "LOWERING_DEPTH LOWERING_TRIES",
    "One model in": "RUNTIME_SECONDS FEED_ELEMENTS",
    "`probe`": "PROBED_LIMITS EXPERIMENTS",
    "A repository": "REPOSITORY_FILES REPOSITORY_BYTES",
}


def test_every_limit_is_stated_in_its_row():
    rows = dict(re.findall(r"(?m)^\| (.*) \| (.*\d.*) \|$", page("limits.md")))
    stated = {}
    for (title, text), (start, names) in zip(rows.items(), LIMIT_ROWS.items(), strict=True):
        assert title.startswith(start)
        stated |= zip(names.split(), re.findall(r"\d[\d,]*\d|\d", text), strict=True)
    assert stated == {name: f"{value:,}" for name, value in vars(limits).items() if name.isupper()}


@pytest.mark.parametrize("name", bundle.recipes())
def test_an_editor_accepts_the_bundled_recipes(name):
    text = bundle.recipes()[name].read_text(encoding="utf-8")
    assert not list(jsonschema.Draft7Validator(SCHEMA).iter_errors(document.parse(text, name).plain()))
