"""Recipes from git, against repositories on this machine."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from support import DETECTOR, graph, ops, recipe_text, rule, save

from onnxrecipe import limits

TO_ABS = recipe_text(rule("y = Relu(x)", "y = Abs(x)", changes_results="true"))


@pytest.fixture(autouse=True)
def own_cache(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "the cache"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    Path("gitconfig").write_text("[user]\nname = test\nemail = test@example.org\n[init]\ndefaultBranch = main\n")
    save("m.onnx", graph("g (float[2] x) => (float[2] y) { y = Relu(x) }"))


def git(folder, *arguments):
    return subprocess.run(["git", "-C", folder, *arguments], check=True, capture_output=True, text=True).stdout.strip()


def commit(files, name="team recipes"):
    """Returns the keys that name the commit. A file whose content is a Path is a symlink."""
    for path, content in files.items():
        file = Path(name, path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.symlink_to(content) if isinstance(content, Path) else file.write_text(content, encoding="utf-8")
    git(name, "init")
    git(name, "add", "-A")
    git(name, "commit", "-m", "recipes")
    return {"git": Path(name).absolute().as_uri(), "rev": git(name, "rev-parse", "HEAD")}


def using(source, recipe="r.yaml", **keys):
    return f"- use: {json.dumps({**source, 'recipe': recipe, **keys})}"


def own(steps, header=""):
    Path("own.yaml").write_text(recipe_text(steps, header), encoding="utf-8")
    return "own.yaml"


def applied(cli):
    return cli("apply", "own.yaml", "m.onnx", "-o", "out.onnx", "--verify", "off")


def test_a_fetched_recipe_works_offline_and_its_commit_is_recorded(cli):
    source = commit({"npu/chip.yaml": recipe_text("- use: ../common.yaml"), "common.yaml": TO_ABS})
    commit({"common.yaml": "later, and broken"})
    own(using(source, "npu/chip.yaml"))
    assert "Run `onnxrecipe fetch RECIPE`" in applied(cli).err
    assert cli("fetch", "own.yaml").out.startswith("fetched: ")
    shutil.rmtree("team recipes")
    assert cli("fetch", "own.yaml").out.startswith("already fetched: ")
    assert applied(cli).status == 0
    result = onnx.load("out.onnx")
    assert ops(result) == ["Abs"]
    assert json.loads(result.metadata_props[0].value)[0]["git"] == [{"url": "file:", "rev": source["rev"]}]


def test_import_extends_and_using_take_the_same_form_and_repositories_may_name_others(cli):
    inner = commit({"r.yaml": "version: 1\ndefine: |\n  def Zero():\n      return 0\n"}, "inner")
    header = f"import: [{json.dumps(inner | {'recipe': 'r.yaml'})}]"
    rules = recipe_text(rule("y = Relu(x)", "y = Max(x, Zero())"), header)
    source = commit({"rules.yaml": rules, "chip.yaml": recipe_text("- target: {ops: [Max]}")})
    table = {"extends": source | {"recipe": "chip.yaml"}, "using": [source | {"recipe": "rules.yaml"}]}
    assert cli("fetch", own(f"- target: {json.dumps(table)}")).out.count("fetched") == 2
    assert (applied(cli).status, ops(onnx.load("out.onnx"))) == (0, ["Max"])


@pytest.mark.parametrize("rev", ["main", "v1", "HEAD", "short", "tag object"])
def test_anything_but_a_commit_hash_gets_the_hash_to_paste(cli, rev):
    source = commit({"r.yaml": TO_ABS})
    git("team recipes", "tag", "-a", "v1", "-m", "first")
    rev = {"short": source["rev"][:8], "tag object": git("team recipes", "rev-parse", "v1")}.get(rev, rev)
    outcome = cli("fetch", own(using(source, rev=rev)))
    assert (outcome.status, f"rev: {source['rev']}" in outcome.err) == (2, True)
    assert "onnxrecipe fetch" in applied(cli).err


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rev": "0" * 40}, "has no commit"),
        ({"rev": "--upload-pack=touch marker"}, "nor a branch or a tag"),
        ({"rev": None}, "rev"),
        ({"recipe": "simplify"}, 'has no file "simplify"'),
        ({"recipe": "../../../../own.yaml"}, "outside the repository"),
        ({"git": "file:///no/such/folder"}, "cannot fetch"),
        ({"git": "ext::sh -c touch% marker"}, "not an https, ssh or file URL"),
        ({"git": "--upload-pack=touch marker"}, "not an https, ssh or file URL"),
        ({"git": "ssh://-oProxyCommand=touch/marker"}, "not an https, ssh or file URL"),
        ({"git": "http://example.org/r.git"}, "not an https, ssh or file URL"),
        ({"git": "team recipes"}, "not an https, ssh or file URL"),
    ],
)
def test_a_bad_reference_is_refused_at_its_line(cli, keys, message):
    outcome = cli("fetch", own(using(commit({"r.yaml": TO_ABS}), **keys)))
    assert (outcome.status, outcome.err.startswith("own.yaml:4:"), message in outcome.err) == (2, True, True), outcome
    assert not list(Path().rglob("marker")) + list(Path().rglob(".draft-*"))


def test_a_password_is_not_shown(cli):
    own(using({"git": "https://me:secret@example.org/r.git", "rev": "0" * 40}))
    message = applied(cli).err
    assert ("https://example.org/r.git has not been fetched" in message, "secret" in message) == (True, False)


@pytest.mark.parametrize(
    "steps",
    [
        "- use: ../../../../../outside.yaml",
        "- use: HERE/outside.yaml",
        "- use: out/outside.yaml",
        "- merge: {model: HERE/m.onnx}",
        "- merge: {model: out/m.onnx}",
        "- require: load('out/array.npy')",
    ],
)
def test_a_fetched_recipe_cannot_leave_its_repository(cli, steps):
    Path("outside.yaml").write_text(TO_ABS)
    source = commit({"r.yaml": recipe_text(steps.replace("HERE", str(Path.cwd()))), "out": Path.cwd()})
    assert "lies outside" in cli("fetch", own(using(source))).err
    assert (applied(cli).status, Path("out.onnx").exists()) == (2, False)


def test_a_symlink_inside_and_a_model_that_the_user_names_are_read(cli):
    merging = recipe_text("- merge: {model: $second}", "params: {second: {type: str}}")
    source = commit({"real/r.yaml": merging, "r.yaml": Path("real/r.yaml")})
    assert cli("fetch", own(using(source, **{"with": {"second": str(Path("m.onnx").absolute())}}))).status == 0
    assert (applied(cli).status, ops(onnx.load("out.onnx"))) == (0, ["Relu", "Relu"])


@pytest.mark.parametrize("steps", ["- merge: {model: $file}", "- use: $file"])
def test_a_relative_path_for_a_fetched_recipe_counts_from_the_recipe_that_gives_it(cli, steps):
    Path("mine.yaml").write_text(TO_ABS)
    source = commit({"r.yaml": recipe_text(steps, "params: {file: {type: str}}")})
    file, expected = ("m.onnx", ["Relu", "Relu"]) if "merge" in steps else ("mine.yaml", ["Abs"])
    assert cli("fetch", own(using(source, **{"with": {"file": file}}))).status == 0
    assert (applied(cli).status, ops(onnx.load("out.onnx"))) == (0, expected)


def test_no_hook_filter_or_submodule_comes_into_play(cli, monkeypatch):
    other = commit({"r.yaml": TO_ABS}, "other")
    shutil.copytree("other", "team recipes/sub")
    source = commit({"r.yaml": TO_ABS, ".gitattributes": "* filter=mark\n"})
    Path("hooks").mkdir()
    for name in ("post-checkout", "reference-transaction"):
        Path("hooks", name).write_text(f"#!/bin/sh\ntouch '{Path.cwd()}/marker'\n")
        Path("hooks", name).chmod(0o755)
    git(".", "config", "--global", "core.hooksPath", str(Path("hooks").absolute()))
    git(".", "config", "--global", "filter.mark.smudge", f"touch '{Path.cwd()}/marker'; cat")
    monkeypatch.setenv("GIT_DIR", str(Path("other/.git").absolute()))  # as in a hook of the user's own repository
    assert cli("fetch", own(using(source))).status == 0
    assert "has no file" in cli("fetch", own(using(source, "sub/r.yaml"))).err
    assert (Path("marker").exists(), git(".", "rev-list", "--all")) == (False, other["rev"])


def test_a_repository_past_the_limit_is_refused(cli, monkeypatch):
    monkeypatch.setattr(limits, "REPOSITORY_FILES", 1)
    assert "over 1 files" in cli("fetch", own(using(commit({"r.yaml": TO_ABS, "more": ""})))).err


def test_two_fetches_at_once_both_succeed(cli):
    own(using(commit({"r.yaml": TO_ABS} | {f"file{number}": DETECTOR.name for number in range(200)})))
    command = [sys.executable, "-m", "onnxrecipe", "fetch", "own.yaml"]
    fetches = [subprocess.Popen(command, env=os.environ, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [each.wait() for each in fetches] == [0, 0]
    [folder] = Path("the cache").glob("onnxrecipe/git/*/*/")
    assert (len(list(folder.iterdir())), applied(cli).status) == (201, 0)


def test_an_edit_in_the_cache_does_not_pass_for_the_commit(cli, tmp_path):
    cli("fetch", own(using(commit({"r.yaml": TO_ABS}))))
    [cached] = (tmp_path / "the cache").rglob("r.yaml")
    cached.chmod(0o644)
    cached.write_text(TO_ABS.replace("Abs", "Neg"))
    assert "not known to be those of that commit" in applied(cli).err
    assert cli("fetch", "own.yaml").out.startswith("fetched")
    assert (applied(cli).status, ops(onnx.load("out.onnx"))) == (0, ["Abs"])


def test_a_git_that_knows_one_kind_of_hash_will_do(cli, monkeypatch, tmp_path):
    own(using(commit({"r.yaml": TO_ABS})))
    Path("git").write_text(
        f'#!/bin/sh\ncase "$*" in *--object-format*) exit 129;; esac\nexec {shutil.which("git")} "$@"\n'
    )
    Path("git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert cli("fetch", "own.yaml").status == 0
