"""Seeded models of one layer each, in the many forms that its op can take."""

import itertools
import math
import random

import numpy as np
import onnx
from onnx import helper
from support import feed, run

KINDS = {}


def kind(function):
    KINDS[function.__name__] = function
    return function


class Maker:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.pick, self.between = lambda *choices: self.random.choice(choices), self.random.randint
        self.opset = self.pick(11, 13, 17, 18, 20)
        self.inputs, self.weights, self.nodes = [], [], []

    def dims(self, least=2, most=4):
        return [self.pick(1, 2, 3, 4, 6) for _ in range(self.between(least, most))]

    def ints(self, n, low, high):
        return [self.between(low, high) for _ in range(n)]

    def axis(self, dims):
        return self.between(-len(dims), len(dims) - 1)

    def input(self, dims):
        """It gets its shape in the graph, so that a target which limits the rank can take the model's inputs."""
        name = f"x{len(self.inputs)}"
        is_direct = 2 <= len(dims) <= 4
        self.inputs.append(helper.make_tensor_value_info(name, 1, dims if is_direct else [1, math.prod(dims)]))
        return name if is_direct else self.node("Reshape", name, self.constant(dims))

    def constant(self, values, dtype=np.int64):
        self.weights.append(onnx.numpy_helper.from_array(np.array(values, dtype), f"c{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, dims):
        return self.constant(self.numbers.standard_normal(dims), np.float32)

    def operand(self, dims):
        return self.pick(self.input, self.weight)(dims)

    def node(self, op, *inputs, outputs=1, **attributes):
        names = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def with_axes(self, op, x, axes, since, **attributes):
        if self.opset >= since:
            return self.node(op, x, self.constant(axes), **attributes)
        return self.node(op, x, axes=axes, **attributes)

    def window(self, n, largest):
        kernel = self.ints(n, 1, largest)
        pads = {"pads": [self.between(0, k // 2) for k in kernel * 2]}
        return kernel, {"strides": self.ints(n, 1, 3)} | self.pick({}, pads, pads, {"auto_pad": "SAME_UPPER"})


@kind
def conv(m):
    n, group = m.pick(1, 2, 2, 2), m.pick(1, 1, 2, 4)
    kernel, attributes = m.window(n, m.pick(3, 10))
    attributes |= {} if "auto_pad" in attributes else m.pick({}, {"dilations": m.ints(n, 1, 3)})
    bias = m.pick([], [m.weight([4])])
    x = m.input([m.pick(1, 2), 4, *m.ints(n, 8, 24)])
    return m.node("Conv", x, m.weight([4, 4 // group, *kernel]), *bias, group=group, **attributes)


@kind
def patches(m):
    kernel = m.pick([8, 8], [14, 14], [9, 4])
    x = m.input([m.pick(1, 2), 3, *(2 * k + m.between(0, 1) for k in kernel)])
    return m.node("Conv", x, m.weight([5, 3, *kernel]), m.weight([5]), strides=kernel)


@kind
def convtranspose(m):
    group, kernel, strides = m.pick(1, 1, 2, 4), m.ints(2, 1, 4), m.ints(2, 1, 3)
    pads = m.pick([0] * 4, [(k - 1) // 2 for k in kernel * 2], [m.between(0, k // 2) for k in kernel * 2])
    extra = m.pick({}, {"output_padding": [m.between(0, s - 1) for s in strides]})
    x, bias = m.input([m.pick(1, 2), 4, *m.ints(2, 3, 6)]), m.pick([], [m.weight([2 * group])])
    return m.node(
        "ConvTranspose", x, m.weight([4, 2, *kernel]), *bias, group=group, strides=strides, pads=pads, **extra
    )


@kind
def pool(m):
    n, op = m.pick(1, 2, 2, 2), m.pick("MaxPool", "AveragePool")
    kernel, attributes = m.window(n, m.pick(3, 10))
    attributes |= {"count_include_pad": m.between(0, 1)} if op == "AveragePool" else {}
    attributes |= {} if "auto_pad" in attributes else {"ceil_mode": m.between(0, 1)}
    return m.node(op, m.input([m.pick(1, 2), 3, *m.ints(n, 10, 16)]), kernel_shape=kernel, **attributes)


@kind
def global_pool(m):
    return m.node(m.pick("GlobalAveragePool", "GlobalMaxPool"), m.input(m.dims(3, 4)))


@kind
def arithmetic(m):
    dims = m.dims(2, 5)
    other = [m.pick(1, dim) for dim in dims[m.between(0, len(dims)) :]]
    whole = m.pick(dims, dims, [m.pick(1, dim) for dim in dims])
    operands = [m.input(whole), m.operand(other)]
    m.random.shuffle(operands)
    return m.node(m.pick("Add", "Sub", "Mul", "Div", "Max", "Min"), *operands)


@kind
def activation(m):
    x = m.input(m.dims())
    ops = (
        "Abs Neg Relu LeakyRelu Elu Selu Softplus Softsign Sigmoid Tanh HardSigmoid Erf Exp Reciprocal Identity".split()
    )
    ops += ["HardSwish"] * (m.opset >= 14) + ["Mish"] * (m.opset >= 18) + ["Gelu"] * (m.opset >= 20)
    return m.node(m.pick(*ops), x)


@kind
def clip(m):
    low, high = (m.pick("", m.constant(m.pick(*bounds), np.float32)) for bounds in ((0, -1.5, 0.25), (0.5, 6)))
    return m.node("Clip", m.input(m.dims()), low, high)


@kind
def prelu(m):
    dims = m.dims(4, 4)
    return m.node("PRelu", m.input(dims), m.weight(m.pick([1], [dims[1], 1, 1], dims[-1:])))


@kind
def gate(m):
    dims = m.dims(4, 4)
    source = m.input(m.pick(dims, [dims[0], dims[1], 1, 1]))
    return m.node("Mul", m.input(dims), m.node("HardSigmoid", source, alpha=1 / 6, beta=0.5))


@kind
def norm(m):
    dims = [*m.dims(2, 3), 5]
    if m.opset >= 17 and m.between(0, 1):
        return m.node("LayerNormalization", m.input(dims), m.weight(dims[-1:]), m.weight(dims[-1:]))
    statistics = [m.weight(dims[1:2]), m.constant(m.numbers.uniform(0.5, 2, dims[1]), np.float32)]
    op, more = m.pick(("BatchNormalization", statistics), ("InstanceNormalization", []))
    return m.node(op, m.input(dims), m.weight(dims[1:2]), m.weight(dims[1:2]), *more)


@kind
def gemm(m):
    (rows, inner, columns), flips = m.ints(3, 1, 5), m.ints(2, 0, 1)
    a = m.input([inner, rows] if flips[0] else [rows, inner])
    b = m.operand([columns, inner] if flips[1] else [inner, columns])
    c = m.pick([], [m.weight(m.pick([columns], [1, columns], [rows, columns], [1]))])
    return m.node("Gemm", a, b, *c, transA=flips[0], transB=flips[1], alpha=m.pick(1.0, 0.5), beta=m.pick(1.0, 2.0))


@kind
def matmul(m):
    batch, (rows, inner, columns) = m.dims(0, 3), m.ints(3, 1, 5)
    first, second = (m.pick(batch, batch, [], [m.pick(1, dim) for dim in batch]) for _ in range(2))
    make_a, make_b = m.pick((m.input, m.input), (m.input, m.weight), (m.weight, m.input))
    return m.node("MatMul", make_a([*first, rows, inner]), make_b([*second, inner, columns]))


@kind
def einsum(m):
    m.opset = max(m.opset, 13)
    sizes = dict(zip("abcde", m.ints(5, 1, 4), strict=True))
    terms = [m.random.sample("abcde", m.between(2, 4)) for _ in range(2)]
    letters = sorted({*terms[0], *terms[1]})
    equation = f"{''.join(terms[0])},{''.join(terms[1])}->{''.join(m.random.sample(letters, 2))}"
    return m.node(
        "Einsum", m.input([sizes[c] for c in terms[0]]), m.operand([sizes[c] for c in terms[1]]), equation=equation
    )


@kind
def reduction(m):
    dims, op = m.dims(2, 5), m.pick("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2")
    axes = m.random.sample(range(-len(dims), 0), m.between(1, len(dims) - 1))
    return m.with_axes(op, m.input(dims), axes, 13 if op == "ReduceSum" else 18, keepdims=m.between(0, 1))


@kind
def softmax(m):
    dims = m.dims(2, 5)
    return m.node("Softmax", m.input(dims), axis=m.axis(dims))


@kind
def transpose(m):
    dims = m.dims(2, 6)
    return m.node("Transpose", m.input(dims), perm=m.random.sample(range(len(dims)), len(dims)))


@kind
def slicing(m):
    dims = [dim + 2 for dim in m.dims(2, 5)]
    axes = m.random.sample(range(-len(dims), 0), m.between(1, 2))
    ranges = [m.pick((1, 99, 1), (0, -1, 1), (-2, 99, 1), (0, 99, 2), (1, 99, 3), (-1, -99, -1)) for _ in axes]
    starts, ends, steps = map(m.constant, zip(*ranges, strict=True))
    return m.node("Slice", m.input(dims), starts, ends, m.constant(axes), steps)


@kind
def gather(m):
    dims = m.dims(2, 5)
    axis = m.axis(dims)
    indices = m.numbers.integers(-dims[axis], dims[axis], m.pick([], [3], [2, 2]))
    return m.node("Gather", m.input(dims), m.constant(indices), axis=axis)


@kind
def split_and_concat(m):
    dims = m.dims(2, 5)
    axis, sizes = m.axis(dims), m.ints(m.between(2, 3), 1, 3)
    dims[axis] = sum(sizes)
    split = ([m.constant(sizes)], {}) if m.opset >= 13 else ([], {"split": sizes})
    parts = m.node("Split", m.input(dims), *split[0], axis=axis, outputs=len(sizes), **split[1])
    dims[axis] = 2
    extra = m.weight(dims)
    return m.node("Concat", *m.random.choices([*parts, extra], k=3), parts[0], axis=axis)


@kind
def repeat(m):
    dims = m.dims()
    if m.between(0, 1):
        return m.node("Tile", m.input(dims), m.constant(m.ints(len(dims), 1, 3)))
    return m.node("Expand", m.input([m.pick(1, dim) for dim in dims]), m.constant(m.pick(dims, [2, *dims])))


@kind
def pad(m):
    dims, mode = [dim + 2 for dim in m.dims()], m.pick("constant", "constant", "reflect", "edge")
    pads = [m.pick(0, 0, 1, 2, -1 if mode == "constant" else 0) for _ in dims * 2]
    fill = m.pick([], [""], [m.constant(1.5, np.float32)])
    return m.node("Pad", m.input(dims), m.constant(pads), *fill, mode=mode)


@kind
def blocks(m):
    x = m.input([m.pick(1, 2), 8, 4, 6])
    if m.between(0, 1):
        return m.node("SpaceToDepth", x, blocksize=2)
    return m.node("DepthToSpace", x, blocksize=2, mode=m.pick("DCR", "CRD"))


@kind
def resize(m):
    dims, empty = [m.pick(1, 2), 2, *m.ints(2, 1, 7)], m.constant([], np.float32)
    scales = [m.constant([1, 1, m.pick(2, 3, 1.5, 1), m.pick(2, 4, 2.5)], np.float32)]
    sizes = [empty if m.opset < 13 else "", m.constant([*dims[:2], *m.ints(2, 1, 14)])]
    return m.node(
        "Resize",
        *(m.input(dims), empty, *m.pick(scales, sizes)),
        mode=m.pick("nearest", "linear"),
        coordinate_transformation_mode=m.pick("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"),
        nearest_mode=m.pick("floor", "round_prefer_floor", "round_prefer_ceil", "ceil"),
    )


@kind
def masked(m):
    dims = m.dims()
    mask = m.constant(m.numbers.integers(0, 2, dims[-2:]), bool)
    return m.node("Where", mask, m.constant(-1e4, np.float32) if m.between(0, 1) else m.input(dims), m.input(dims))


def layer(name, seed):
    """The first model from that seed on that onnxruntime runs to a finite result."""
    for attempt in itertools.count():
        m = Maker(1000 * seed + attempt)
        result = KINDS[name](m)
        flat = m.node("Reshape", result, m.constant([1, -1]))
        output = helper.make_tensor_value_info(flat, 1, [1, None])
        graph = helper.make_graph(m.nodes, name, m.inputs, [output], m.weights)
        model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", m.opset)])
        model.producer_name = m.pick("pytorch", "other")  # OpenCV looks at it
        try:
            [found] = run(model, feed(model))
        except Exception:
            assert attempt < 50
            continue
        if found.size and np.isfinite(found).all():
            model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = found.size
            return model
    return None
