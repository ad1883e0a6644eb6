"""A table is made again from what the export still holds of its source."""

import numpy as np
import onnx
import pytest
from support import assert_close, feed, graph, result_of, run


def assert_becomes(small, large, shape, tolerance=1e-4, **options):
    result = result_of(f"- shapes: {{input: {shape}}}", small, verify="rules", **options).model
    assert_close(run(result, feed(large)), run(large, feed(large)), tolerance)


def resampling(h, w):
    """A class token's entry, and a trained table of 5 x 5 cells that is resampled to the map."""
    return graph(
        f"""g (float[1,2,{h},{w}] x, float[1,2,5,5] table, float[1,1,2] first) => (float[1,A,2] y)
        <int64[4] sizes = {{1, 2, {h}, {w}}}, int64[3] flat = {{1, -1, 2}}> {{
        t = Transpose<perm=[0,2,3,1]>(x) row = Reshape(t, flat) tokens = Concat<axis=1>(first, row)
        r = Resize<mode="cubic">(table, , , sizes) u = Transpose<perm=[0,2,3,1]>(r) cells = Reshape(u, flat)
        entries = Concat<axis=1>(first, cells) y = Add(tokens, entries) }}""",
        weights="table first",
    )


@pytest.mark.parametrize("shape", [[1, 2, 4, 6], "[1, 2, H, W]"])
def test_the_sources_own_resize_gets_the_new_size(shape):
    assert_becomes(resampling(3, 3), resampling(4, 6), shape)


def normalised(n):
    return graph(f"""g (float[{n}] x) => (float[A] y) <float[{n}] r = {{{", ".join(map(str, range(1, n + 1)))}}},
        int64[1] last = {{-1}}, float rate = {{0.7}}> {{
        end = Gather(r, last) share = Div(r, end) angle = Mul(share, rate) s = Sin(angle) y = Add(x, s) }}""")


def test_a_divisor_that_is_taken_from_the_table_does_not_stay():
    assert_becomes(normalised(8), normalised(11), [11], accept_doubts=True)


def sinusoids(n, stored):
    angles = np.arange(n)[:, None] * 1e4 ** -np.linspace(0, 1, 4)
    table = np.concatenate([np.sin(angles), np.cos(angles)], 1).astype(stored).astype(np.float32)
    model = graph(f"g (float[1,{n},8] x) => (float[1,A,8] y) {{ y = Add(x, table) }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    return model


@pytest.mark.parametrize(("length", "tolerance"), [(100, 0), ("T", 2e-3)])
def test_waves_that_a_checkpoint_has_rounded(length, tolerance):
    assert_becomes(sinusoids(1500, np.float16), sinusoids(100, np.float16), f"[1, {length}, 8]", tolerance)
