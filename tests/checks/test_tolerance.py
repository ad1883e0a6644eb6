import numpy as np

from onnxrecipe.checks.tolerance import Tolerance, compare

NOISE = np.random.default_rng(0).standard_normal((2, 1000)).astype(np.float32)


def test_huge_results_may_differ_by_rounding():
    huge = NOISE[0] * 1e20
    assert compare(huge, huge + NOISE[1] * 1e14, Tolerance()).same
    assert not compare(huge, huge + NOISE[1] * 1e18, Tolerance()).same


def test_masks_do_not_hide_the_values_between_them():
    masked = NOISE[0] + np.resize(np.float32([0, -1e9, -2e9, -3e38]), 1000)
    assert compare(masked, masked * np.float32(1 + 1e-6), Tolerance()).same
    assert not compare(masked, masked + np.float32(0.01), Tolerance()).same
