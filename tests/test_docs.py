"""The docs' examples run, and the docs list what the code has."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import textwrap
from pathlib import Path

import jsonschema
import pytest
from support import ROOT, needs_shared, real

from onnxrecipe import bundle, limits
from onnxrecipe.lang.functions import FUNCTIONS
from onnxrecipe.recipe import document
from onnxrecipe.steps import STEPS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SCHEMA = json.loads(bundle.SCHEMA.read_bytes())


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def run_console(cli, block):
    """Each `$` line has to print the lines below it. `...` stands for anything."""
    for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", block):
        program, *arguments = shlex.split(command)
        if program == "onnxrecipe":
            printed = "".join(cli(*arguments)[1:])
        else:
            printed = subprocess.run([program, *arguments], capture_output=True, text=True).stdout
        pattern = re.escape(shown).replace("\\.\\.\\.\\\n", ".*").replace("\\.\\.\\.", ".*")
        assert re.fullmatch(pattern, printed, re.DOTALL), f"$ {command}\n{printed}"


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_examples_and_links(cli, path):
    for folder in ("models", "recipes"):
        shutil.copytree(ROOT / folder, folder)
    Path("docs").mkdir()
    text = path.read_text(encoding="utf-8")
    for language, title, block in re.findall(r'(?ms)^```(\w+)(?: title="(.*?)")?\n(.*?)^```', text):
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


def test_the_first_command_of_the_readme(cli):
    command = re.search(r"bin/onnxrecipe (.*)", (ROOT / "README.md").read_text(encoding="utf-8"))[1]
    for folder in ("models", "recipes"):
        shutil.copytree(ROOT / folder, folder)
    assert "wrote models/detector.yolov5_resize.onnx" in cli(*shlex.split(command)).out


def test_the_catalogue_is_current():
    assert page("catalogue.md") == runpy.run_path(str(ROOT / "docs/make_catalogue.py"))["catalogue"]()


def test_every_function_is_documented():
    assert set(re.findall(r"`(\w+)\(", page("code.md").partition("## Functions")[2])) - {"Cast"} == {*FUNCTIONS, "load"}


def test_steps_schema_and_docs_agree():
    assert set(SCHEMA["definitions"]["step"]["properties"]) == {*STEPS, "when", "repeat"}
    keys = set()
    json.loads(bundle.SCHEMA.read_bytes(), object_hook=lambda part: keys.update(part.get("properties", ())) or part)
    words = set(re.findall(r"\w+", "".join(map(page, ("recipes.md", "steps.md", "export.md")))))
    assert keys <= words


def test_every_limit_is_stated():
    numbers = set(re.findall(r"\d[\d,]*\d|\d", page("limits.md")))
    assert {f"{value:,}" for name, value in vars(limits).items() if name.isupper()} <= numbers


@pytest.mark.parametrize("name", bundle.recipes())
def test_an_editor_accepts_the_bundled_recipes(name):
    text = bundle.recipes()[name].read_text(encoding="utf-8")
    assert not list(jsonschema.Draft7Validator(SCHEMA).iter_errors(document.parse(text, name).plain()))
