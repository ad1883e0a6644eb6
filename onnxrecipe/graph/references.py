"""What refers to tensors of the main graph by name, from outside its nodes: quantization annotations and training."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
import onnx_ir as ir

from onnxrecipe.graph import walk
from onnxrecipe.spec.kinds import is_tensor


class References:
    """Takes them out of a file, follows their tensors through the edits, and writes them with the names of then.

    A tensor that they need is `held`: it counts as used. A weight that training updates is no constant, so it is
    listed as an input with a default for as long as the model is open.
    """

    def __init__(self, proto: onnx.ModelProto) -> None:
        self.held: set[ir.Value] = set()
        self._annotation_protos = list(proto.graph.quantization_annotation)
        self._training = list(proto.training_info)
        proto.graph.ClearField("quantization_annotation")
        updated = {entry.key for info in self._training for entry in info.update_binding}
        updated -= {info.name for info in proto.graph.input}
        weights = [weight for weight in proto.graph.initializer if weight.name in updated]
        proto.graph.input.extend(onnx.helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in weights)
        self._listed = [weight.name for weight in weights]
        self._annotations: dict[ir.Value, dict[str, ir.Value | str]] = {}
        self._trained: dict[str, ir.Value] = {}  # by the name that training knows
        self._successors: dict[ir.Value, ir.Value] = {}

    def resolve(self, graph: ir.Graph) -> None:
        """Find the tensors, once the graph is read."""
        tensors = walk.tensors(graph) if self._annotation_protos or self._training else {}
        for annotation in self._annotation_protos:
            if annotation.tensor_name in tensors:
                entries = annotation.quant_parameter_tensor_names
                parameters = {entry.key: tensors.get(entry.value, entry.value) for entry in entries}
                self._annotations[tensors[annotation.tensor_name]] = parameters
        names = [name for info in self._training for name in _rename_in(info, {})]
        self._trained = {name: tensors[name] for name in names if name in tensors}
        self._hold()

    def _hold(self) -> None:
        parameters = (each for table in self._annotations.values() for each in table.values())
        needed = (each for each in (*parameters, *self._trained.values()) if is_tensor(each))
        self.held = set(map(self._now, needed))

    def follow(self, old: ir.Value, new: ir.Value) -> None:
        """`new` has taken over from `old`."""
        if old in self._annotations:
            self._annotations.setdefault(new, self._annotations.pop(old))
        if old in self.held:
            self.held.remove(old)
            self.held.add(new)
            self._successors.pop(new, None)
            self._successors[old] = new

    def absorb(self, other: References) -> None:
        """The annotations of a second model, whose tensors have moved in. Two trainings cannot be joined."""
        self._annotations |= other._annotations
        self._successors |= other._successors
        self._hold()

    def drop_training(self) -> bool:
        """Returns whether there was any."""
        had_some, self._training = bool(self._training), []
        self._trained = {name: self._trained[name] for name in self._listed}
        self._hold()
        self.held -= set(map(self._now, self._trained.values()))
        return had_some

    def _now(self, value: ir.Value) -> ir.Value:
        while value in self._successors:
            value = self._successors[value]
        return value

    def restore(self, proto: onnx.ModelProto, graph: ir.Graph) -> None:
        for value, parameters in self._annotations.items():
            if value.graph is graph:
                entries = proto.graph.quantization_annotation.add(tensor_name=value.name).quant_parameter_tensor_names
                for key, each in parameters.items():
                    entries.add(key=key, value=each if isinstance(each, str) else self._now(each).name)
        names = {name: str(self._now(value).name) for name, value in self._trained.items()}
        proto.training_info.extend(self._training)
        for info_proto in proto.training_info:
            _rename_in(info_proto, names)
        listed = {names[name] for name in self._listed}
        for index in reversed([index for index, info in enumerate(proto.graph.input) if info.name in listed]):
            del proto.graph.input[index]


def _rename_in(info_proto: onnx.TrainingInfoProto, names: dict[str, str]) -> list[str]:
    """Renames what training reads or sets, and returns all that by its old names."""
    seen = []

    def renamed(name: str) -> str:
        seen.append(name)
        return names.get(name, name)

    for graph_proto in _with_bodies(info_proto.algorithm):
        for node_proto in graph_proto.node:
            node_proto.input[:] = [renamed(name) for name in node_proto.input]
        for output_proto in graph_proto.output:
            output_proto.name = renamed(output_proto.name)
    for entry_proto in (*info_proto.initialization_binding, *info_proto.update_binding):
        entry_proto.key = renamed(entry_proto.key)
    for entry_proto in info_proto.update_binding:
        entry_proto.value = renamed(entry_proto.value)
    return seen


def _with_bodies(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for attribute in (each for node in graph.node for each in node.attribute if each.HasField("g")):
        yield from _with_bodies(attribute.g)
