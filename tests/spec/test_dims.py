"""Arithmetic on dynamic dims, held against the same arithmetic on numbers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import examples

from onnxrecipe.spec import dims

STEPS = {
    "add": (lambda dim, k: dims.tidy(dim + k), lambda size, k: size + k),
    "multiply": (lambda dim, k: dims.product([dim, k]), lambda size, k: size * k),
    "floor": (dims.floor_div, lambda size, k: size // k),
    "ceil": (dims.ceil_div, lambda size, k: -(-size // k)),
    "min": (dims.minimum, min),
    "max": (dims.maximum, max),
}


@examples(150)
@given(st.lists(st.tuples(st.sampled_from(sorted(STEPS)), st.integers(1, 9)), max_size=4), st.integers(1, 40))
def test_an_expression_gives_what_numbers_give(steps, size):
    dim, expected = dims.symbol("N"), size
    for name, k in steps:
        dim, expected = STEPS[name][0](dim, k), STEPS[name][1](expected, k)
    assert dims.substitute(dim, {dims.symbol("N"): size}) == expected


def test_a_sign_is_known_only_if_it_holds_at_every_size():
    n, empty = dims.symbol("N"), dims.symbol("P", may_be_empty=True)
    known = [n - 1, empty, dims.floor_div(n + 2, 3) - 1, 8 - dims.minimum(n, 8)]
    open_ = [n - 2, empty - 1, 100 - n, n - empty, dims.any_integer()]
    assert [dim for dim in known + open_ if dims.is_nonnegative(dim)] == known


@pytest.mark.parametrize("declared", [None, "", "?", "None", -1])
def test_an_unknown_dim_equals_only_itself(declared):
    first, second = dims.parse(declared), dims.parse(declared)
    assert (first == first, first == second, dims.plain(first)) == (True, False, None)
