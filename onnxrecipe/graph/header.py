"""onnx-ir drops some details of a file's header. This keeps them aside, and puts them back."""

from __future__ import annotations

import copy

import onnx

from onnxrecipe.spec.opsets import FIRST_IR_WITHOUT_LISTED_WEIGHTS


class Header:
    """Takes the weights out of an old model's inputs, so that they count as constants, and remembers the rest.

    IR 3 had to list them, and some later exporters still list them all. In a later model that
    lists only some, those are defaults that a caller may override, and they stay.
    """

    def __init__(self, proto: onnx.ModelProto) -> None:
        self._metadata_order = {entry.key: index for index, entry in enumerate(proto.metadata_props)}
        self._empty = {field.name: value for field, value in proto.ListFields() if value in ("", 0)}
        self._had_to_list = proto.ir_version < FIRST_IR_WITHOUT_LISTED_WEIGHTS
        weights = {weight.name for weight in proto.graph.initializer}
        # Copies, since protobuf frees none of a model's memory while a part of it is held.
        self._inputs = {info.name: copy.deepcopy(info) for info in proto.graph.input}
        self.lists_weights = not self._had_to_list and len(weights) > 1 and weights <= self._inputs.keys()
        if self._had_to_list or self.lists_weights:
            proto.graph.ClearField("input")
            proto.graph.input.extend(info for name, info in self._inputs.items() if name not in weights)

    def restore(self, proto: onnx.ModelProto) -> None:
        proto.metadata_props.sort(key=lambda entry: self._metadata_order.get(entry.key, len(self._metadata_order)))
        for name, value in self._empty.items():
            if not proto.HasField(name):
                setattr(proto, name, value)
        if self.lists_weights or proto.ir_version < FIRST_IR_WITHOUT_LISTED_WEIGHTS:
            self._list_weights(proto.graph)

    def _list_weights(self, graph: onnx.GraphProto) -> None:
        infos = list(graph.input)
        fed = dict.fromkeys(info.name for info in infos)
        for weight in graph.initializer:
            if weight.name not in fed:
                info = onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
                old = self._inputs.get(weight.name)
                infos.append(old if old is not None and old.type == info.type else info)
        order = {name: index for index, name in enumerate(self._inputs)}
        if [name for name in order if name in fed] == list(fed):  # the real inputs are as they were
            infos.sort(key=lambda info: order.get(info.name, len(order)))
        graph.ClearField("input")
        graph.input.extend(infos)
