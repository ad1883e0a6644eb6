"""onnx-ir cannot hold map and opaque types, sparse tensors, or lists of bytes. This keeps them aside.

`hide` disguises each as something that onnx-ir keeps, in the same spot, so that it follows renames
and removals. `restore` takes the disguise off.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import onnx
import onnx_ir as ir
from onnx import AttributeProto, FunctionProto, GraphProto, SparseTensorProto, TensorProto

from onnxrecipe.files import protos
from onnxrecipe.spec.kinds import is_external

TYPE_KEY = "onnxrecipe.stashed_type"
_SPARSE, _ATTRIBUTE = "#sparse:", "#attribute:"


def hide(parts: protos.Parts) -> set[str]:
    """Returns the names of the tensors that have an annotation."""
    scopes, attributes = parts
    for info in _value_infos(scopes):
        if _is_foreign(info.type):
            info.metadata_props.add(key=TYPE_KEY, value=info.type.SerializeToString().hex())
            info.ClearField("type")
    for graph in scopes:
        if isinstance(graph, GraphProto):
            graph.initializer.extend(map(_disguise, graph.sparse_initializer))
            graph.ClearField("sparse_initializer")
    for attribute in attributes:
        if attribute.HasField("sparse_tensor"):
            attribute.t.CopyFrom(_disguise(attribute.sparse_tensor))
            attribute.type = AttributeProto.TENSOR
            attribute.ClearField("sparse_tensor")
        elif _is_foreign_attribute(attribute):
            tensor = _external(_ATTRIBUTE + attribute.SerializeToString().hex(), data_type=TensorProto.UINT8, dims=[0])
            attribute.CopyFrom(AttributeProto(name=attribute.name, type=AttributeProto.TENSOR, t=tensor))
    return {info.name for scope in scopes for info in scope.value_info}


def restore(parts: protos.Parts) -> None:
    scopes, attributes = parts
    for info in _value_infos(scopes):
        for index, entry in enumerate(info.metadata_props):
            if entry.key == TYPE_KEY:
                info.type.ParseFromString(bytes.fromhex(entry.value))
                del info.metadata_props[index]
                break
    for graph in scopes:
        if isinstance(graph, GraphProto):
            disguised = [index for index, tensor in enumerate(graph.initializer) if _is_disguised(tensor)]
            graph.sparse_initializer.extend(_reveal(graph.initializer[index]) for index in disguised)
            for index in reversed(disguised):
                del graph.initializer[index]
    for attribute in attributes:
        if _is_disguised(attribute.t):
            attribute.sparse_tensor.CopyFrom(_reveal(attribute.t))
            attribute.type = AttributeProto.SPARSE_TENSOR
            attribute.ClearField("t")
        elif (location := _location(attribute.t)).startswith(_ATTRIBUTE):
            attribute.ParseFromString(bytes.fromhex(location.removeprefix(_ATTRIBUTE)))
    for tensor in protos.tensors_in(scopes, attributes):
        # onnx-ir writes a tensor's metadata twice.
        del tensor.metadata_props[len({entry.key for entry in tensor.metadata_props}) :]


def is_sparse(tensor: ir.TensorProtocol) -> bool:
    """Whether it is a disguise, and so cannot be read."""
    return is_external(tensor) and str(tensor.location).startswith((_SPARSE, _ATTRIBUTE))


def is_hidden(attribute: ir.Attr) -> bool:
    return is_external(attribute.value) and str(attribute.value.location).startswith(_ATTRIBUTE)


def _value_infos(scopes: Iterable[GraphProto | FunctionProto]) -> Iterator[onnx.ValueInfoProto]:
    for scope in scopes:
        yield from scope.value_info
        if isinstance(scope, GraphProto):
            yield from (*scope.input, *scope.output)


def _is_foreign(type_: onnx.TypeProto) -> bool:
    kind = type_.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return _is_foreign(getattr(type_, kind).elem_type)
    return kind in ("map_type", "opaque_type")


def _is_foreign_attribute(attribute: AttributeProto) -> bool:
    is_text = all(each.decode(errors="ignore").encode() == each for each in attribute.strings)
    return (
        not is_text or bool(attribute.sparse_tensors) or any(map(_is_foreign, (attribute.tp, *attribute.type_protos)))
    )


def _external(location: str, data_type: int, dims: Iterable[int]) -> TensorProto:
    tensor = TensorProto(data_type=data_type, dims=dims, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=location)
    return tensor


def _location(tensor: TensorProto) -> str:
    return tensor.external_data[0].value if tensor.external_data else ""


def _disguise(sparse: SparseTensorProto) -> TensorProto:
    tensor = _external(_SPARSE + sparse.SerializeToString().hex(), sparse.values.data_type, sparse.dims)
    tensor.name = sparse.values.name
    return tensor


def _is_disguised(tensor: TensorProto) -> bool:
    return _location(tensor).startswith(_SPARSE)


def _reveal(tensor: TensorProto) -> SparseTensorProto:
    sparse = SparseTensorProto.FromString(bytes.fromhex(_location(tensor).removeprefix(_SPARSE)))
    if tensor.name:
        sparse.values.name = tensor.name
    return sparse
