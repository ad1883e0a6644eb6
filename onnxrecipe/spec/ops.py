"""What each op takes and gives, at each opset."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.errors import FitError
from onnxrecipe.spec import classes

Item = TypeVar("Item")
OpKey = tuple[str, str]  # domain and name

STANDARD_DOMAINS = ("", "ai.onnx.ml")
CONTRIB_DOMAIN = "com.microsoft"
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")  # that give the type of a result
_FEW_OPS = 4  # a message lists so many, even if they are a class
# Inputs and attributes whose name changed between opsets.
_RENAMED = {
    "Pad": [("value", "constant_value"), ("paddings", "pads")],
    "BatchNormalization": [("mean", "input_mean"), ("var", "input_var")],
    "TopK": [("k", "K")],
}


class Slot(Struct, frozen=True):
    """One input or output of an op."""

    name: str
    optional: bool = False
    variadic: bool = False
    type_name: str = ""  # slots that share it have one type
    dtypes: frozenset[ir.DataType] = frozenset()  # empty if any will do


class Attribute(Struct, frozen=True):
    type: ir.AttributeType | None  # None if any will do
    default: Any = None
    required: bool = False


class Op(Struct, frozen=True, eq=False, dict=True):
    """One version of an op: from onnx's schema, or as a recipe declares it."""

    domain: str
    name: str
    inputs: tuple[Slot, ...]
    attributes: Mapping[str, Attribute]
    outputs: tuple[Slot, ...]
    version: int = 1
    base: str = ""  # the standard op whose implied defaults it has
    schema: onnx.defs.OpSchema | None = None
    is_open: bool = False  # it may have any attributes
    writes_defaults: bool = False  # its runtime does not know them, so a new node has to have each attribute

    @cached_property
    def positions(self) -> dict[str, int]:
        return {slot.name: index for index, slot in enumerate(self.inputs)}

    @cached_property
    def required_inputs(self) -> list[int]:
        return [index for index, slot in enumerate(self.inputs) if not slot.optional]

    @cached_property
    def required_attributes(self) -> list[str]:
        return [name for name, spec in self.attributes.items() if spec.required]

    @cached_property
    def needs_no_attribute(self) -> bool:
        """A Split has to state how many outputs it has."""
        return not (self.required_attributes or self.writes_defaults or self.base == "Split")

    @cached_property
    def least_outputs(self) -> int:
        return sum(not slot.optional for slot in self.outputs)

    def spelling(self, keyword: str) -> str | None:
        """What this version calls an input or attribute; None if it has none such."""
        if keyword in self.attributes or keyword in self.positions:
            return keyword
        others = (name for pair in _RENAMED.get(self.base, ()) if keyword in pair for name in pair)
        return next((name for name in others if name in self.attributes or name in self.positions), None)

    def later_inputs(self, arguments: Sequence[Item]) -> dict[str, Item]:
        """The arguments that are too many for this version, by the names that the newest version gives them."""
        newest = (history((self.domain, self.name)) or (self,))[-1]
        if len(arguments) > len(newest.inputs):
            raise FitError(f"{self.name} takes at most {len(newest.inputs)} inputs, not {len(arguments)}")
        return {slot.name: item for slot, item in list(zip(newest.inputs, arguments, strict=False))[len(self.inputs) :]}

    def input_at(self, index: int) -> Slot | None:
        return _slot_at(self.inputs, index)

    def output_at(self, index: int) -> Slot | None:
        return _slot_at(self.outputs, index)


def _slot_at(slots: Sequence[Slot], index: int) -> Slot | None:
    if index < len(slots):
        return slots[index]
    return slots[-1] if slots and slots[-1].variadic else None


def key_of(node: ir.Node) -> OpKey:
    return node.domain, node.op_type


def commutes(node: ir.Node) -> bool:
    return not node.domain and node.op_type in classes.COMMUTATIVE


def full_name(key: OpKey) -> str:
    return ".".join(filter(None, key))


def either(keys: Iterable[OpKey]) -> str:
    """For a message. A whole class goes by its name."""
    names = list(map(full_name, keys))
    for title, (members, _) in sorted(classes.TABLE.items(), key=lambda item: -len(item[1][0])):
        if len(members) > _FEW_OPS and all(each in names or not history(("", each)) for each in members):
            names = [title, *(each for each in names if each not in members)]
    return " or ".join(names)


def parse_name(name: str) -> OpKey:
    domain, _, op_type = name.rpartition(".")
    return ("" if domain == "ai.onnx" else domain), op_type


def latest_opset(domain: str = "") -> int:
    return {"": onnx.defs.onnx_opset_version, "ai.onnx.ml": onnx.defs.onnx_ml_opset_version}.get(domain, lambda: 1)()


@cache
def standard(key: OpKey, opset: int) -> Op | None:
    """The op as onnx defines it at `opset`."""
    domain, name = key
    if not (name.isascii() and domain.isascii() and 0 < opset < 2**31 and onnx.defs.has(name, opset, domain)):
        return None
    schema = onnx.defs.get_schema(name, opset, domain)
    if schema.since_version != opset:
        return standard(key, schema.since_version)
    attributes = {
        label: Attribute(
            ir.AttributeType[str(spec.type).rpartition(".")[2]], _default(spec.default_value), spec.required
        )
        for label, spec in sorted(schema.attributes.items())
    }
    inputs, outputs = tuple(map(_slot, schema.inputs)), tuple(map(_slot, schema.outputs))
    return Op(domain, name, inputs, attributes, outputs, opset, "" if domain else name, schema)


def undescribed(key: OpKey, input_names: Sequence[str] = ()) -> Op:
    slots = (*(Slot(name, optional=True) for name in input_names), Slot("inputs", optional=True, variadic=True))
    return Op(key[0], key[1], slots, {}, (), is_open=True)


def contrib(key: OpKey) -> Op | None:
    """One of onnxruntime's own ops. Only the names of its inputs are known."""
    return _contrib_ops().get(key[1]) if key[0] == CONTRIB_DOMAIN else None


@cache
def _contrib_ops() -> dict[str, Op]:
    _, *lines = Path(__file__).with_name("contrib_inputs.txt").read_text(encoding="utf-8").splitlines()
    return {name: undescribed((CONTRIB_DOMAIN, name), inputs) for name, *inputs in map(str.split, lines)}


@cache
def history(key: OpKey) -> tuple[Op, ...]:
    """Every version of a standard op, oldest first."""
    versions: list[Op] = []
    opset = latest_opset(key[0])
    while op := standard(key, opset):
        versions.insert(0, op)
        opset = op.version - 1
    return tuple(versions)


def names(domain: str) -> list[str]:
    if domain == CONTRIB_DOMAIN:
        return list(_contrib_ops())
    return [schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == domain]


def shortest(value: float) -> float:
    """The shortest decimal that is the same float32, so that an attribute saved as 0.01 reads 0.01."""
    return _shortest(value) if value else float(value)  # the cache would take -0.0 for 0.0


@lru_cache(1024)
def _shortest(value: float) -> float:
    return float(str(np.float32(value)))


def _slot(formal: onnx.defs.OpSchema.FormalParameter) -> Slot:
    option = onnx.defs.OpSchema.FormalParameterOption
    spelled = (name[7:-1].upper() for name in formal.types if name.startswith("tensor("))
    dtypes = frozenset(ir.DataType[name] for name in spelled if name in ir.DataType.__members__)
    type_name = formal.type_str if formal.is_homogeneous else ""
    is_variadic = formal.option == option.Variadic
    is_optional = formal.option == option.Optional or (is_variadic and not formal.min_arity)
    return Slot(formal.name, is_optional, is_variadic, type_name, dtypes)


def _default(proto: onnx.AttributeProto) -> Any:
    return plain_attribute(ir.serde.deserialize_attribute(proto)) if proto.type else None


def plain_attribute(attribute: ir.Attr) -> Any:
    """A number, a string or a list of them. An attribute of any other kind stays as it is."""
    value, convert = attribute.value, _TO_PLAIN.get(attribute.type)
    return attribute if value is None or convert is None else convert(value)


_TO_PLAIN: dict[ir.AttributeType, Callable[[Any], object]] = {
    ir.AttributeType.INT: int,
    ir.AttributeType.STRING: lambda text: text,
    ir.AttributeType.FLOAT: shortest,
    ir.AttributeType.INTS: list,
    ir.AttributeType.STRINGS: list,
    ir.AttributeType.FLOATS: lambda items: list(map(shortest, items)),
}
