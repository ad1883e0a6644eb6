"""merge_lora against the formula of PEFT, for what its files can say."""

import json
import tracemalloc

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file
from support import assert_close, bundled, graph, run, save

import onnxrecipe
from onnxrecipe import limits
from onnxrecipe.lang import datafiles

RANDOM = np.random.default_rng(0)
X, W, A, B = (RANDOM.standard_normal(shape, np.float32) for shape in ([1, 40], [40, 60], [2, 40], [60, 2]))
LAYER = "base_model.model.layers.0.q"


def layer(weight=W, is_turned=False):
    turn = "w = Transpose(stored)" if is_turned else "w = Identity(stored)"
    rows, columns = weight.shape
    model = graph(
        f'g (float[1,{rows}] x) => (float[1,{columns}] y) {{ {turn} ["/layers.0/q/MatMul"] y = MatMul(x, w) }}'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight.T if is_turned else weight, "stored"))
    return model


@pytest.fixture
def adapter(tmp_path):
    def write(config=None, **arrays):
        arrays = {"lora_A": A, "lora_B": B} | arrays
        save_file({f"{LAYER}.{part}.weight": each for part, each in arrays.items()}, tmp_path / "a.safetensors")
        if config is not None:
            text = json.dumps({"peft_type": "LORA", "r": 2, "lora_alpha": 8} | config, indent=1)
            (tmp_path / "adapter_config.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
        return str(tmp_path / "a.safetensors")

    return write


@pytest.mark.parametrize("is_turned", [False, True])
@pytest.mark.parametrize(
    ("config", "scale"),
    [
        ({}, 4),
        ({"use_rslora": True, "init_lora_weights": "gaussian", "a_new_setting": None}, 8 / 2**0.5),
        ({"alpha_pattern": {"k": 1, "0.q": 32, "q": 2}}, 16),
        ({"alpha_pattern": {"^q": 1, r"^layers\..*\.q": 32}}, 16),
    ],
)
def test_the_config_gives_the_scale(adapter, config, scale, is_turned):
    result = bundled("merge_lora", layer(is_turned=is_turned), adapter=adapter(config)).model
    assert_close(run(result, {"x": X}), [X @ (W + scale * (B @ A).T)])


@pytest.mark.parametrize(
    ("config", "params", "complaint"),
    [
        (None, {}, "pass --set alpha"),
        ({"init_lora_weights": "pissa_niter_4"}, {}, "no plain LoRA"),
        ({"layer_replication": [[0, 1], [0, 1]]}, {}, "no plain LoRA"),
        ({"peft_type": "ADALORA"}, {}, "no plain LoRA"),
        ({"alpha_pattern": {"(q|k)": 1}}, {}, "regular expression"),
        ({"a_new_setting": 1}, {}, "doubt: require: a_new_setting"),
        ({}, {"alpha": 16}, "is taken to overrule"),
    ],
)
def test_what_the_merge_cannot_follow_is_refused(adapter, config, params, complaint):
    with pytest.raises(onnxrecipe.FitError, match=complaint):
        bundled("merge_lora", layer(), adapter=adapter(config), **params)


def test_a_saved_base_weight_has_to_be_the_models(adapter, monkeypatch):
    monkeypatch.setattr(datafiles, "_MAPPED_FROM", 1000)
    saved = W.T.astype(np.float16, order="C")
    assert bundled("merge_lora", layer(), adapter=adapter({}, base_layer=saved)).changed
    saved[-1, -1] += 1
    with pytest.raises(onnxrecipe.FitError, match="another model"):
        bundled("merge_lora", layer(), adapter=adapter({}, base_layer=saved))


@pytest.mark.parametrize("is_turned", [False, True])
def test_a_large_weight_is_held_once_and_pays_for_its_own_work(adapter, tmp_path, monkeypatch, is_turned):
    monkeypatch.setattr(limits, "RUN_ELEMENTS", 1_000_000)
    weight = np.zeros([4096, 8192], np.float32)
    path = save(tmp_path / "m.onnx", layer(weight, is_turned))
    file = adapter({}, lora_A=np.ones([2, 4096], np.float32), lora_B=np.ones([8192, 2], np.float32))
    tracemalloc.start()
    bundled("merge_lora", path, "off", adapter=file)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.6 * weight.nbytes
