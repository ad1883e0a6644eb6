"""A model in the forms in which an engine can be given it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import onnx
import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.errors import InputError
from onnxrecipe.execution.worker import Stored
from onnxrecipe.files import protos, writing
from onnxrecipe.files.sources import InputFile
from onnxrecipe.files.store import Store
from onnxrecipe.spec import dtypes

_IN_MEMORY = 16 << 20  # bytes of weights; more are read from files


class Program(Struct, frozen=True, eq=False):
    skeleton: onnx.ModelProto
    store: Store
    written: Mapping[Path, writing.Pieces] = {}  # the very files that stand for it, if there are some

    def files(self) -> Mapping[Path, writing.Pieces]:
        """As a user would get them. The last is the model."""
        skeleton, path = self.skeleton.SerializeToString(), Path("model.onnx")
        return self.written or writing.model_files(skeleton, self.store, path, Path("model.onnx.data"))

    def lightened(self) -> tuple[Program, dict[str, Stored]]:
        """Large weights that lie in the user's files become inputs, so that they are not copied. And where they lie."""
        if self.is_light():
            return self, {}
        proto = onnx.ModelProto.FromString(self.skeleton.SerializeToString())
        weights, listed = {}, {info.name for info in proto.graph.input}
        for index, tensor in reversed(list(enumerate(proto.graph.initializer))):
            blob, dtype = self.store.blob(tensor), ir.DataType(tensor.data_type)
            if blob and isinstance(blob.source, InputFile) and not blob.is_setting and dtype in dtypes.IN_NUMPY:
                weights[tensor.name] = str(blob.source.path), blob.offset, dtype.numpy().str, tuple(tensor.dims)
                if tensor.name not in listed:
                    proto.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, dtype, tensor.dims))
                del proto.graph.initializer[index]
        return Program(proto, self.store), weights

    def is_light(self) -> bool:
        return sum(len(blob) for blob in map(self.store.blob, protos.tensors(self.skeleton)) if blob) <= _IN_MEMORY

    def to_bytes(self) -> bytes:
        """For one that is light."""
        return self.store.inlined(self.skeleton.SerializeToString(), _IN_MEMORY + 1)

    def save(self, folder: Path) -> Path:
        path, skeleton = folder / "model.onnx", self.skeleton.SerializeToString()
        try:
            writing.write(writing.model_files(skeleton, self.store, path, path.with_suffix(".data"), split=True))
        except InputError as error:  # a check that cannot be made for want of room must not pass as "not checked"
            error.hint = error.hint or "A check needs room in the temporary folder; TMPDIR names another."
            raise
        return path
