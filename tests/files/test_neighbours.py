"""Writing a model harms no other file, whenever the run is killed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import graph, run, saved_recipe

X = {"x": np.ones((1, 32), np.float32)}
KILLER = """if True:
    import os, sys
    from onnxrecipe.cli import main
    countdown = int(sys.argv.pop())
    def hook(event, arguments):
        global countdown
        if event == "os.rename" and "out.onnx" in str(arguments[1]) and (countdown := countdown - 1) < 0:
            os.kill(os.getpid(), 9)
    sys.addaudithook(hook)
    main()"""


@pytest.fixture(autouse=True)
def source(cli):
    model = graph("g (float[1,32] x) => (float[1,32] y) { p = MatMul(x, w) y = Add(p, b) }")
    for name, shape in {"w": [32, 32], "b": [32]}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, np.float32), name))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data")


def scaling(factor, storage="external"):
    recipe = saved_recipe(f"- weights: {{nodes: y = x * {factor}, changes_results: true, storage: {storage}}}")
    return "apply", recipe, "m.onnx", "-o", "out.onnx", "--verify", "off"


def factor_of(name):
    return run(Path(name), X)[0][0, 0] / 33


def written():
    return sorted({path.name for path in Path().iterdir()} - {"m.onnx", "m.data", "r.yaml"})


@pytest.mark.parametrize("keep", [os.rename, shutil.copy])
def test_a_kept_result_keeps_its_weights(cli, keep):
    cli(*scaling(2))
    keep("out.onnx", "v1.bak")
    assert "wrote out.onnx and out.onnx.2.data" in cli(*scaling(3)).out
    assert cli(*scaling(4)).status == cli(*scaling(4), "--check").status == 0
    assert (factor_of("v1.bak"), factor_of("out.onnx")) == (2, 4)
    assert written() == ["out.onnx", "out.onnx.2.data", "out.onnx.data", "v1.bak"]


def test_a_model_that_has_lost_its_data_file_gets_no_other(cli):
    cli(*scaling(2))
    Path("out.onnx").rename("v1.onnx")
    Path("out.onnx.data").unlink()
    cli(*scaling(3))
    assert written() == ["out.onnx", "out.onnx.2.data", "v1.onnx"]


def test_a_data_file_that_holds_the_same_is_used_again(cli):
    cli(*scaling(2))
    Path("out.onnx").unlink()
    cli(*scaling(2))
    assert (written(), factor_of("out.onnx")) == (["out.onnx", "out.onnx.data"], 2)


def test_the_data_file_goes_with_the_model_that_owned_it(cli):
    cli(*scaling(2))
    cli(*scaling(3, "inline"))
    assert written() == ["out.onnx"]


@pytest.mark.parametrize("renames", range(4))
def test_a_kill_leaves_no_mixed_pair_and_the_next_run_clears_up(cli, renames):
    cli(*scaling(2))
    assert subprocess.run([sys.executable, "-c", KILLER, *scaling(3), str(renames)]).returncode == -9
    assert not Path("out.onnx").exists() or factor_of("out.onnx") == 2
    cli("new", "another")
    assert (written(), factor_of("out.onnx")) == (["another.yaml", "out.onnx", "out.onnx.data"], 2)


def test_an_original_or_a_read_only_file_is_replaced_only_by_force(cli):
    onnx.save(graph("g (float[4] x) => (float[4] y) { y = Tanh(x) }"), "out.onnx")
    for complaint in ("may be an original", "is read-only"):
        before, outcome = Path("out.onnx").read_bytes(), cli(*scaling(2))
        assert (outcome.status, complaint in outcome.err, Path("out.onnx").read_bytes()) == (2, True, before)
        assert cli(*scaling(3), "--force").status == 0
        Path("out.onnx").chmod(0o444)


@pytest.mark.parametrize("private", ["m.onnx", "m.data", "out.onnx"])
def test_what_was_private_stays_so(cli, private):
    cli(*scaling(2))
    Path(private).chmod(0o600)
    cli(*scaling(3))
    assert [Path(name).stat().st_mode & 0o777 for name in ("out.onnx", "out.onnx.data")] == [0o600] * 2
