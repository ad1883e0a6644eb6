"""What a release offered keeps working. The release itself is taken from git history, and run beside today's code."""

import dataclasses
import inspect
import io
import json
import os
import re
import subprocess
import sys
import tarfile

import onnx
import pytest
from support import DETECTOR, ROOT, apply, result_of, rule, saved_recipe

import onnxrecipe

RELEASE = "fa6cd95"
FORMATS = "344597f"  # where the recipe, the JSON reports and the metadata got today's versions
COMMANDS = ["apply", "explain", "check", "test", "new", "list", "inspect", "diff", "verify", "fetch"]


def unpacked(commit, folder):
    try:
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"there is no git history with {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return unpacked(RELEASE, tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module", params=[FORMATS, RELEASE])
def writer(request, tmp_path_factory):
    """A release whose files users still have."""
    return unpacked(request.param, tmp_path_factory.mktemp("writer"))


def python_of(release, *arguments):
    environment = os.environ | {"PYTHONPATH": str(release)}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True).stdout


def released(release, *arguments):
    return python_of(release, "-m", "onnxrecipe", *arguments)


def missing(old, new, path=""):
    """Each key of `old` that `new` lacks, or holds with another type."""
    if type(old) is not type(new):
        return [path]
    if isinstance(old, dict):
        return [each for key in old for each in missing(old[key], new.get(key, ...), f"{path}.{key}")]
    if isinstance(old, list) and old:
        return missing(old[0], new[0] if new else ..., f"{path}[0]")
    return []


def test_the_release_is_what_runs(release, cli):
    assert python_of(release, "-c", "import onnxrecipe; print(onnxrecipe.__file__)").startswith(str(release))


def test_its_recipes_pass_their_own_tests(writer, cli):
    outcome = cli("test", *sorted(writer.glob("recipes/*.yaml")))
    assert outcome.status == 0, outcome
    assert int(re.search(r"(\d+) passed, 0 failed", outcome.out)[1]) > 200


def test_its_recipes_are_still_bundled_with_their_parameters(release, cli):
    def parameters(text):
        return set(re.findall(r"(?m)^  (\w+)  ", text.partition("\nparameters\n")[2]))

    for path in release.glob("recipes/*.yaml"):
        today = cli("list", path.stem)
        assert today.status == 0
        assert parameters(cli("list", path).out) <= parameters(today.out), path.stem
    assert parameters(cli("list", "set_batch").out) >= {"batch"}


@pytest.mark.parametrize("command", COMMANDS)
def test_its_flags_exist(release, cli, command):
    old, new = (
        set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text))
        for text in (released(release, command, "--help"), cli(command, "--help").out)
    )
    assert "--help" in old
    assert old <= new


def test_its_recipe_keys_exist(release):
    def keys(part, path=""):
        members = part.items() if isinstance(part, dict) else ()
        for key, inner in members:
            if path.endswith("/properties"):
                yield f"{path}/{key}"
            yield from keys(inner, f"{path}/{key}")

    old, new = (set(keys(json.loads((top / "schemas/recipe.schema.json").read_bytes()))) for top in (release, ROOT))
    assert "/properties/steps" in old
    assert old <= new


def test_its_functions_exist_with_their_keywords(release):
    script = """if True:
        import inspect
        from onnxrecipe.lang.functions import FUNCTIONS
        for name, body in FUNCTIONS.items():
            parameters = list(inspect.signature(body).parameters.values())[1:]
            words = [f"{each.name}=0" for each in parameters if each.kind != each.VAR_POSITIONAL]
            print(f"{name}({', '.join(words)})")"""
    calls = python_of(release, "-P", "-c", script).splitlines()
    assert "reshape(x=0, shape=0)" in calls
    # A wrong call is refused at load.
    apply(f"- when: false\n  append:\n    nodes: y = x or [{', '.join(calls)}]", DETECTOR)


def test_its_python_names_exist(release):
    script = """if True:
        import dataclasses, inspect, json, sys, onnxrecipe
        result = onnxrecipe.apply("fold_batchnorm", sys.argv[1], dry_run=True)
        things = [onnxrecipe, result, result.steps[0], result.checks[0], onnxrecipe.FitError("")]
        names = [onnxrecipe.__all__, *(dir(each) for each in things[1:])]
        print(json.dumps([names, list(inspect.signature(onnxrecipe.apply).parameters)]))"""
    names, parameters = json.loads(python_of(release, "-P", "-c", script, DETECTOR))
    result = onnxrecipe.apply("fold_batchnorm", DETECTOR, dry_run=True)
    things = [onnxrecipe, result, result.steps[0], result.checks[0], onnxrecipe.FitError("")]
    for thing, old in zip(things, names, strict=True):
        assert [name for name in old if not name.startswith("_") and not hasattr(thing, name)] == []
    assert list(inspect.signature(onnxrecipe.apply).parameters)[: len(parameters)] == parameters
    assert dataclasses.asdict(result.steps[0])["matches"] == 1


def test_its_json_keys_exist(writer, cli, tmp_path):
    (tmp_path / "empty.onnx").touch()
    for model in (DETECTOR, "empty.onnx"):
        arguments = ["apply", writer / "recipes/set_batch.yaml", model, "--set", "batch=2", "-o", "o.onnx", "--report"]
        released(writer, *arguments, "old.json")
        cli(*arguments, "new.json")
        old, new = (json.loads((tmp_path / name).read_text()) for name in ("old.json", "new.json"))
        assert missing(old, new) == []
        assert (new["version"], new["recipe"]) == (1, old["recipe"])
    arguments = ["inspect", DETECTOR, "--json", "--shapes", "--batch", "2"]
    old, new = json.loads(released(writer, *arguments)), json.loads(cli(*arguments).out)
    assert {key: new[key] for key in old} == old


def test_the_metadata_that_it_wrote_is_read_and_kept(writer, cli, tmp_path):
    recipe = saved_recipe(rule("y = Sigmoid(x)", "y = Reciprocal(Add(Exp(Neg(x)), 1))"))  # an import would count too
    released(writer, "apply", "simplify", DETECTOR, "-o", "first.onnx")
    released(writer, "apply", recipe, "first.onnx", "-o", "old.onnx")
    assert json.loads(cli("inspect", "old.onnx", "--json").out)["recipes"] == ["simplify", "r"]
    assert "it was already applied" in cli("apply", recipe, "old.onnx", "--dry-run").out
    result = result_of("- require: applied('fold_pad')\n- rename: {output: found}", tmp_path / "old.onnx").model
    old, new = (json.loads(each.metadata_props[-1].value) for each in (onnx.load("old.onnx"), result))
    assert new[:-1] == old
