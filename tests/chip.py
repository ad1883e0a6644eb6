"""A runtime with planted faults: onnxruntime, after each fault has had its way with the nodes.

python chip.py FAULT,FAULT MODEL INPUTS.npz OUTPUTS.npz
"""

import hashlib
import os
import random
import signal
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime


class Graph:
    def __init__(self, path):
        self.path, self.model = Path(path), onnx.load(path)
        self.nodes = list(self.model.graph.node)
        inferred = onnx.shape_inference.infer_shapes(self.model).graph
        infos = [*inferred.input, *inferred.value_info, *inferred.output]
        self.types = {info.name: info.type.tensor_type for info in infos}
        self.makers = {name: node for node in self.nodes for name in node.output}

    def of(self, *ops):
        inner = [each for node in self.nodes for attribute in node.attribute for each in attribute.g.node]
        return [node for node in (*self.nodes, *inner) if node.op_type in ops]

    def rank(self, name):
        return len(self.types[name].shape.dim)

    def spoil(self, node):
        """Its result is off by 1."""
        graph, name = self.model.graph, node.output[0]
        node.output[0] = f"{name} before"
        graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1), f"{name} error"))
        graph.node.append(onnx.helper.make_node("Add", [f"{name} before", f"{name} error"], [name]))


def setting(node, name, default=None):
    return next((onnx.helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


def lacks_hardswish(graph):
    for node in graph.of("HardSwish"):
        raise ValueError(f"unsupported op {node.op_type}")


def lacks_sin(graph):
    if graph.of("Sin"):
        raise ValueError("this model cannot be built")


def lacks_shape(graph):
    if graph.of("Shape"):
        raise ValueError("unsupported op Shape")


def dilations(graph):
    for node in graph.of("Conv"):
        if max(setting(node, "dilations", [1])) > 1:
            graph.spoil(node)


def large_kernels(graph):
    if any(max(setting(node, "kernel_shape")) > 5 for node in graph.of("MaxPool")):
        raise ValueError("the window is too large")


def softmax_axis(graph):
    for node in graph.of("Softmax"):
        if setting(node, "axis", -1) not in (-1, graph.rank(node.input[0]) - 1):
            graph.spoil(node)


def fusion(graph):
    for node in graph.of("PRelu"):
        maker = graph.makers.get(node.input[0])
        if maker and maker.op_type in ("Mul", "Add") and graph.rank(node.input[0]) != 4:
            graph.spoil(node)


def hidden(graph):
    for node in graph.of("Abs"):
        graph.spoil(node)


def five_axes(graph):
    if any(len(each.shape.dim) > 4 for each in graph.types.values()):
        raise ValueError("a tensor has too many axes")


def old_opsets(graph):
    if graph.model.opset_import[0].version > 14:
        raise ValueError("the opset is too new")


def old_format(graph):
    if graph.model.ir_version > 7:
        raise ValueError("the IR version is too new")


def ceil_mode(graph):
    for node in graph.of("MaxPool"):
        for each in (each for each in node.attribute if each.name == "ceil_mode"):
            each.i = 0
    for info in graph.model.graph.output:
        info.type.tensor_type.ClearField("shape")


def negative_indices(graph):
    weights = {each.name: onnx.numpy_helper.to_array(each) for each in graph.model.graph.initializer}
    if any(np.min(weights.get(node.input[1], 0)) < 0 for node in graph.of("Gather")):
        raise ValueError("an index is negative")


def groups(graph):
    for node in graph.of("Conv"):
        if setting(node, "group", 1) not in (1, graph.types[node.input[0]].shape.dim[1].dim_value):
            raise ValueError("only depthwise groups are supported")


def channel_scales(graph):
    sizes = {each.name: len(each.dims) for each in graph.model.graph.initializer}
    if any(sizes.get(node.input[1]) for node in graph.of("DequantizeLinear")):
        raise ValueError("one scale for each channel is not supported")


def seven_rows(graph):
    for node in graph.of("Gather"):
        if node.input[0] in graph.types and graph.types[node.input[0]].shape.dim[0].dim_value == 7:
            raise ValueError("this table does not fit")


def no_halves(graph):
    if any(each.elem_type == onnx.TensorProto.FLOAT16 for each in graph.types.values()):
        raise ValueError("float16 is not supported")


def one_file(graph):
    if len(list(graph.path.parent.iterdir())) > 1:
        raise ValueError("cannot read external data")


def crash(graph):
    if graph.of("Elu"):
        os.kill(os.getpid(), signal.SIGSEGV)


class Chip:
    """As a function. It counts its calls, and keeps a hash of each question."""

    def __init__(self, *faults, fails_at=(), now_and_then=None):
        """The calls `fails_at` fail whatever they are. The fault `now_and_then` shows in half of the calls."""
        self.faults, self.fails_at, self.now_and_then = faults, fails_at, now_and_then
        self.asked, self._random = [], random.Random(1)

    def __call__(self, path, inputs):
        question = Path(path).read_bytes() + b"".join(each.tobytes() for each in inputs.values())
        self.asked.append(hashlib.sha256(question).digest())
        if len(self.asked) in self.fails_at:
            raise OSError("the board did not answer")
        graph = Graph(path)
        for fault in (
            *self.faults,
            *([self.now_and_then] if self.now_and_then and self._random.random() < 0.5 else []),
        ):
            fault(graph)
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        session = onnxruntime.InferenceSession(graph.model.SerializeToString(), options)
        return dict(zip((each.name for each in session.get_outputs()), session.run(None, inputs), strict=True))


if __name__ == "__main__":
    names, model, given, wanted = sys.argv[1:]
    chip = Chip(*(globals()[name] for name in names.split(",") if name != "none"))
    np.savez(wanted, **chip(model, dict(np.load(given))))
