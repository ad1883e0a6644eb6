"""A capitalised call, with its arguments worked out, to a node of the builder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from onnxrecipe.lang import operators
from onnxrecipe.lang.env import Env
from onnxrecipe.lang.values import Value
from onnxrecipe.spec.ops import OpKey
from onnxrecipe.transforms import bodies
from onnxrecipe.transforms.bodies import Body

_STEPS_PER_NODE, _STEPS_PER_OUTPUT = 100, 10  # building one takes about as long as that many rounds of a loop


def add(
    env: Env,
    key: OpKey,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
    its_bodies: Mapping[str, Body],
    taken: int,
) -> Sequence[ir.Value]:
    """`taken` is how many outputs the assignment takes; 0 if it does not say."""
    assert env.builder is not None
    operands = [_as_one_array(env, item) if isinstance(item, list) else item for item in arguments]
    if its_bodies:
        env.budget.spend(_STEPS_PER_NODE)
        return bodies.add(env.builder, key, operands, keywords, its_bodies)
    op = env.model.op(key)
    if keywords and not taken:
        taken = _parts(keywords, env)
    outputs = max(taken, op.least_outputs if op else 1, 1)
    env.budget.spend(_STEPS_PER_NODE + _STEPS_PER_OUTPUT * outputs)
    return env.builder.add(key, operands, keywords, outputs)


def _parts(keywords: Mapping[str, Value], env: Env) -> int:
    """How many outputs the keywords of a Split ask for."""
    sizes = keywords.get("split")
    return operators.integer(env, keywords.get("num_outputs") or (len(sizes) if isinstance(sizes, list) else 0))


def _as_one_array(env: Env, item: list[Value]) -> Value:
    """A flat list that holds arrays or constants, as one array."""
    if any(isinstance(each, list) for each in item):
        return item
    return item if all(isinstance(each, int | float | str) for each in item) else env.array(item)
