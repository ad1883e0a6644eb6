"""No recipe, however damaged, ends in a traceback."""

import contextlib
import re

from hypothesis import given
from hypothesis import strategies as st
from support import DETECTOR, examples

import onnxrecipe
from onnxrecipe import bundle
from onnxrecipe.checks.verifier import Options
from onnxrecipe.commands import applying
from onnxrecipe.lang.functions import FUNCTIONS


def apply_text(path, text, worker):
    path.write_text(text, encoding="utf-8")
    with contextlib.suppress(onnxrecipe.Error):  # any other exception fails the test
        applying.run(applying.load_recipe(str(path), None), DETECTOR, None, Options("off"), worker)


SPLINTERS = [
    "",
    "null",
    "[]",
    "{}",
    "-1",
    "0",
    "1e99",
    "x",
    "_",
    "*",
    "(",
    ":",
    "\n",
    "$batch",
    "''",
    "true",
    "Relu",
    "[[x]]",
    "é",
]


@examples(300)
@given(name=st.sampled_from(sorted(set(bundle.recipes()) - {"simplify"})), data=st.data())
def test_a_damaged_recipe_raises_only_our_error(tmp_path, worker, name, data):
    text = re.sub(r"(?m)^ *#.*\n|^description:.*\n(  .*\n)*", "", bundle.recipes()[name].read_text(encoding="utf-8"))
    tokens = re.findall(r"[\w$.]+|\s+|.", text.partition("\ntests:")[0])
    spots = [index for index, token in enumerate(tokens) if not token.isspace()]
    for _ in range(data.draw(st.integers(1, 2))):
        tokens[data.draw(st.sampled_from(spots))] = data.draw(st.sampled_from(SPLINTERS + tokens))
    apply_text(tmp_path / "r.yaml", "".join(tokens), worker)


ATOMS = [
    "0",
    "-1",
    "2.5",
    "10 ** 9",
    "None",
    "'a'",
    "[]",
    "[1, 2]",
    "{'a': 1}",
    "x",
    "w",
    "attrs",
    "producer(y)",
    "shape(x)",
    "inf",
]

CODE = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from("+ - * / // % ** @ == < in is and".split()), inner),
        st.builds(
            lambda name, items: f"{name}({', '.join(items)})",
            st.sampled_from(sorted(FUNCTIONS)),
            st.lists(inner, min_size=1, max_size=2),
        ),
        st.builds(
            str.format,
            st.sampled_from(
                ["({})[{}]", "({})[{}:]", "[{} for i in {}]", "Add({}, {})", "Concat({}, axis={})", "[*{}, {}]"]
            ),
            inner,
            inner,
        ),
    ),
    max_leaves=4,
)


@examples(600)
@given(code=CODE)
def test_any_expression_raises_only_our_error(tmp_path, worker, code):
    text = f"version: 1\nsteps:\n- rewrite:\n    match: y = Conv(x, w, **attrs)\n    replace: |\n      y = {code}"
    apply_text(tmp_path / "r.yaml", text, worker)
