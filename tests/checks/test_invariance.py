"""Neither the names in a model nor the order of its nodes changes a verdict or a result."""

import random

import onnx
import pytest
from support import graph, recipe_text, rule

import onnxrecipe

# Each would mean something if it were read. None is among the bundled habits.
TENSORS = (
    "masked_image pos position_ids past_key cache_in total scores logits keep_mask kv hidden y0 weight bias".split()
)
DIMS = "batch batch_size total_length seq size N height".split()
UNARY = "Relu Abs Neg Sigmoid Tanh Softplus Exp Softsign HardSwish Softmax".split()
BINARY = "Add Sub Mul Max Min".split()
RECIPES = {
    "simplify": "- use: simplify",
    "a target": "- target: {ops: [Add, Mul, Div, Exp, Log, Relu, Tanh, ReduceMax, ReduceSum, Concat], otherwise: keep}",
    "a rule that holds only behind some nodes": rule("y = Abs(x)", "y = Identity(x)"),
    "a rule that holds only for finite values": rule("y = Tanh(x)", "y = Add(Tanh(x), Mul(x, 0))"),
    "a longer cache": "- shapes: {inputs: {FIRST: [null, 9, null]}}",
}


def seeded_model(seed):
    """Branches over inputs of several sizes, and a cache."""
    draw, lines = random.Random(seed), ["t0 = Concat<axis=1>(a, b)"]
    families = [["t0"], ["b"], ["c"]]
    for index in range(1, 14):
        family = draw.choice(families)
        operands = draw.choices(family, k=draw.choice([1, 1, 2]))
        lines.append(f"t{index} = {draw.choice(UNARY if len(operands) == 1 else BINARY)}({', '.join(operands)})")
        family.append(f"t{index}")
    ends = dict.fromkeys(["t0", *(family[-1] for family in families if len(family) > 1)])
    outputs = ", ".join(f"float[?,?,?] {name}" for name in ends)
    return graph(f"g (float[B,5,4] a, float[B,1,4] b, float[L,40,50] c) => ({outputs}) {{ {' '.join(lines)} }}")


def renamed(model, names):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for node in copy.graph.node:
        node.input[:], node.output[:] = ([names.get(name, name) for name in side] for side in (node.input, node.output))
    for info in (*copy.graph.input, *copy.graph.output, *copy.graph.value_info):
        info.name = names.get(info.name, info.name)
        for dim in (dim for dim in info.type.tensor_type.shape.dim if dim.dim_param in names):
            dim.dim_param = names[dim.dim_param]
    return copy


def reordered(model, draw):
    copy, waiting = onnx.ModelProto.FromString(model.SerializeToString()), list(model.graph.node)
    del copy.graph.node[:]
    while waiting:
        unmade = {name for node in waiting for name in node.output}
        ready = draw.choice([node for node in waiting if unmade.isdisjoint(node.input)])
        copy.graph.node.append(ready)
        waiting.remove(ready)
    return copy


def outcome(steps, model, folder):
    """The result and the kinds of its evidence; None if it is refused."""
    (path := folder / "r.yaml").write_text(recipe_text(steps.replace("FIRST", model.graph.input[0].name)))
    try:
        result = onnxrecipe.apply(path, model)
    except onnxrecipe.FitError:
        return None
    return result.model, sorted({check.evidence for check in result.checks})


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("seed", range(6))
def test_names_and_order_change_nothing(tmp_path, recipe, seed):
    model, draw = seeded_model(seed), random.Random(seed)
    tensors = ["a", "b", "c", *(node.output[0] for node in model.graph.node)]
    names = dict(zip(tensors, draw.sample(TENSORS, len(TENSORS)), strict=False))
    names |= dict(zip("BL", draw.sample(DIMS, 2), strict=True))
    expected = outcome(RECIPES[recipe], model, tmp_path)
    for variant, back in (
        (renamed(model, names), {new: old for old, new in names.items()}),
        (reordered(model, draw), {}),
    ):
        found = outcome(RECIPES[recipe], variant, tmp_path)
        assert (found is None) == (expected is None)
        if found:
            assert found[1] == expected[1]
            assert onnxrecipe.diff(expected[0], renamed(found[0], back)).differences == []


def test_the_seeded_models_reach_both_verdicts(tmp_path):
    for recipe in "a rule that holds only behind some nodes", "a rule that holds only for finite values":
        assert {outcome(RECIPES[recipe], seeded_model(seed), tmp_path) is None for seed in range(6)} == {True, False}


def test_a_lowering_is_chosen_for_each_node_by_itself(tmp_path):
    rules = rule("y = Neg(x)", "y = Mul(x, full(shape(x), -1.0))") + rule(
        "y = Neg(x)", "y = Reshape(Mul(x, -1), shape(x))", id="scalar"
    )
    (tmp_path / "rules.yaml").write_text(recipe_text(rules))
    for last in "a", "d":
        order = sorted("abcd", key=last.__eq__)
        inputs, outputs = (", ".join(f"float[{250_000 if c == 'd' else 4}] {side}{c}" for c in order) for side in "xy")
        model = graph(f"g ({inputs}) => ({outputs}) {{ {' '.join(f'y{c} = Neg(x{c})' for c in order)} }}")
        result, _ = outcome("- target: {using: [./rules.yaml], ops: [Mul, Reshape]}", model, tmp_path)
        assert [node.output[0] for node in result.graph.node if node.op_type == "Reshape"] == ["yd"]
