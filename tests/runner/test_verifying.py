"""`verify`."""

import numpy as np
import onnx
from support import DETECTOR, apply, graph, renumbered, rule, save


def test_verify_names_the_first_tensor_that_diverges(cli):
    folded = apply("- use: fold_batchnorm", DETECTOR)
    assert cli("verify", DETECTOR, save("same.onnx", folded)).status == 0
    nudged = apply(
        rule("y = Conv(x, w, b, strides=[2, 2], **attrs)", "y = Conv(x, w, b + 1, strides=[2, 2], **attrs)"), folded
    )
    for model in (nudged, renumbered(onnx.ModelProto.FromString(nudged.SerializeToString()))):
        status, out, _ = cli("verify", DETECTOR, save("b.onnx", model))
        assert (status, 'the first tensor that differs is "c2", from node Conv_9' in out) == (1, True)


def test_verify_takes_the_users_inputs(cli):
    a, b = (save(f"{op}.onnx", graph(f"g (float[N] x) => (float[N] y) {{ y = {op}(x) }}")) for op in ("Abs", "Relu"))
    np.savez("in.npz", x=np.ones(3))
    assert (cli("verify", a, b).status, cli("verify", a, b, "--inputs", "in.npz").status) == (1, 0)


def test_verify_chooses_token_ids_and_says_when_a_model_is_random(cli):
    text = (
        "g (int64[B,T] ids, float[50,4] table) => (float[B,T,4] y) { e = Gather(table, "
        "ids) n = RandomNormalLike(e) y = Add(e, n) }"
    )
    model = graph(text, weights="table")
    status, out, _ = cli("verify", save("a.onnx", model), "a.onnx")
    assert (status, "the model is random" in out) == (0, True)
    model.graph.initializer[0].raw_data = model.graph.initializer[0].raw_data[:400] + bytes(400)
    assert cli("verify", "a.onnx", save("b.onnx", model)).status == 1
