"""Functions that ask about tensors and the graph."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from msgspec.structs import replace

from onnxrecipe.analysis import constants, finiteness, shapes
from onnxrecipe.errors import FitError, UndecidedError
from onnxrecipe.graph import history, walk
from onnxrecipe.lang.env import AbsentError, Env
from onnxrecipe.lang.functions.table import function
from onnxrecipe.lang.operators import integer, is_same
from onnxrecipe.lang.values import AttributeView, NodeView, Value, show
from onnxrecipe.spec import axes, classes, dims, dtypes, facts, literals, ops
from onnxrecipe.spec.dims import Dim
from onnxrecipe.spec.kinds import is_tensor


def _tensor_argument(item: Value) -> ir.Value:
    if item is None:
        raise AbsentError("a value is absent (None) where a tensor is needed")
    if not is_tensor(item):
        raise FitError(f"a tensor of the graph is needed, not {show(item)}")
    return item


@function
def shape(env: Env, x: Value) -> list[Dim]:
    if not is_tensor(x):
        return [len(x)] if isinstance(x, list) and any(map(dims.is_symbolic, x)) else list(env.array(x).shape)
    known = shapes.fact(env.model, x).shape
    if known is None:
        raise UndecidedError(f'the shape of "{x.name}" is not known')
    return list(known)


@function
def _rank(env: Env, x: Value) -> int:
    return len(shape(env, x))


@function
def _size(env: Env, x: Value) -> Value:
    return dims.product(shape(env, x))


@function
def _dtype(env: Env, x: Value) -> str:
    if not is_tensor(x):
        return dtypes.name(literals.natural_dtype(x, literals.as_array(x)))
    fact = shapes.fact(env.model, x)
    if fact.dtype is None and fact.container is None:
        raise UndecidedError(f'the type of "{x.name}" is not known')
    return dtypes.name(fact.dtype) if fact.dtype else str(fact)


@function
def _name(env: Env, x: Value) -> str:
    return str(x.field("name") if isinstance(x, NodeView) else _tensor_argument(x).name)


@function
def _is_const(env: Env, *xs: Value) -> bool:
    return all(
        _is_const(env, *x) if isinstance(x, list) else not is_tensor(x) or constants.is_const(env.model, x) for x in xs
    )


@function
def _is_static(env: Env, *xs: Value) -> bool:
    def holds(x: Value) -> bool:
        if is_tensor(x):
            return shapes.fact(env.model, x).is_static
        return all(map(holds, x)) if isinstance(x, list) else not dims.is_symbolic(x)

    return all(map(holds, xs))


@function
def _is_output(env: Env, x: Value) -> bool:
    return _tensor_argument(x).is_graph_output()


@function
def _is_deterministic(env: Env, x: Value) -> bool:
    node = _tensor_argument(x).producer()
    return node is None or constants.is_deterministic(env.model, node)


@function
def _is_finite(env: Env, x: Value) -> bool:
    return finiteness.extent(env.model, x).is_finite if is_tensor(x) else bool(np.isfinite(env.array(x)).all())


@function
def _may_be_nan(env: Env, x: Value) -> bool:
    if not is_tensor(x):
        return bool(np.isnan(env.array(x)).any())
    extent = finiteness.extent(env.model, x)
    return extent.may_be_nan or extent.is_unsure


@function
def same(env: Env, a: Value, b: Value) -> bool:
    if isinstance(a, list) and isinstance(b, list) and all(map(dims.is_dim, a + b)):
        env.budget.spend(len(a))
        return a == b
    if dims.is_dim(a) and dims.is_dim(b):  # whether unequal dims surely differ is slow to tell, and no matter here
        return bool(a == b)
    try:
        return is_same(env, a, b)
    except UndecidedError:
        return False


@function
def _ratio(env: Env, a: Value, b: Value) -> float:
    top, bottom = (each if dims.is_symbolic(each) else integer(env, each) for each in (a, b))
    env.budget.spend(500 if dims.is_symbolic(top) or dims.is_symbolic(bottom) else 0)  # sympy is that much slower
    if (found := dims.ratio(top, bottom)) is None:
        raise UndecidedError(f"the ratio of {show(top)} to {show(bottom)} is no fixed number")
    return int(found) if found.denominator == 1 else float(found)


@function
def _normal(env: Env, attr: Value) -> AttributeView:
    if attr is None:
        raise AbsentError("a value is absent (None) where the `attr` of a node is needed")
    if not isinstance(attr, AttributeView):
        raise FitError(f"normal takes the `attr` of a node, not {show(attr)}")
    return replace(attr, is_normal=True)


@function
def _values(env: Env, x: Value) -> Value:
    fact = shapes.fact(env.model, x) if is_tensor(x) else facts.UNKNOWN
    if fact.data is not None and not fact.is_concrete:
        return fact.array().tolist()
    array = fact.array() if fact.data is not None else env.array(x)
    env.budget.spend(array.size)
    return array.tolist()


@function
def _inputs(env: Env) -> list[ir.Value]:
    return env.model.inputs


@function
def _outputs(env: Env) -> list[ir.Value]:
    return list(env.model.graph.outputs)


@function
def _weights(env: Env) -> list[ir.Value]:
    return constants.weights(env.model)


@function
def _tensor(env: Env, name: Value) -> ir.Value | None:
    if name is None:
        return None
    try:
        return env.model.tensor(str(name))
    except FitError as error:
        raise AbsentError(error.message, hint=error.hint) from None


@function
def _nodes(env: Env, op: Value = None) -> list[NodeView]:
    found = env.model.nodes() if op is None else env.model.nodes_of([ops.parse_name(str(op))])
    return [NodeView(env.model, node) for node in found]


@function
def _producer(env: Env, x: Value) -> NodeView | None:
    node = _tensor_argument(x).producer()
    if node is not None and env.consulted is not None:
        env.consulted.append(node)
    return None if node is None else NodeView(env.model, node)


@function
def _axis_map(env: Env, y: Value, x: Value) -> list[int | None]:
    result, source = _tensor_argument(y), _tensor_argument(x)
    maps = {source: {axis: axis for axis in range(_rank(env, x))}}  # of each tensor on the way: its axes that x has
    for node in walk.upstream([result], lambda value: value is source):
        env.budget.spend(len(node.inputs))
        if maps.keys().isdisjoint(node.inputs):
            continue
        if node.op_type in classes.RESHAPING:
            found = axes.of_reshaping(tuple(shape(env, node.inputs[0])), tuple(shape(env, node.outputs[0])))
        else:
            found = axes.of(shapes.call_of(env.model, node))
        own = {
            axis.result: maps[value][position]
            for axis in found
            for index, position in axis.inputs.items()
            if axis.result is not None and (value := node.inputs[index]) in maps and position in maps[value]
        }
        maps |= dict.fromkeys(node.outputs if node.op_type == "Split" else node.outputs[:1], own)
    return [maps.get(result, {}).get(axis) for axis in range(_rank(env, y))]


@function
def _consumers(env: Env, x: Value) -> list[NodeView]:
    value = _tensor_argument(x)
    return [NodeView(env.model, node) for node in value.consumers() if node.graph is not None or value.graph is None]


@function
def _upstream(env: Env, x: Value) -> list[NodeView]:
    return [NodeView(env.model, node) for node in walk.upstream([_tensor_argument(x)])]


@function
def _downstream(env: Env, x: Value) -> list[NodeView]:
    found = list(_tensor_argument(x).consumers())
    seen = set(found)
    for node in found:
        following = [each for each in node.successors() if each not in seen]
        seen.update(following)
        found += following
    return [NodeView(env.model, node) for node in found]


@function
def _opset(env: Env, domain: Value = "") -> int | None:
    return env.model.opset(str(domain))


@function
def _metadata(env: Env) -> dict[str, str]:
    properties = dict(env.model.ir.metadata_props)
    env.budget.spend(-sum(map(len, properties.values())))  # the code has not made them, and one may be a vocabulary
    return properties


@function
def _applied(env: Env, recipe: Value) -> bool:
    return history.was_applied(env.model, str(recipe))
