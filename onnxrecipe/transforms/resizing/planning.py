"""The plan of the repairs, and what the code that makes it is told of one node."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import onnx_ir as ir
from msgspec import Struct, field

from onnxrecipe.analysis import constants
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import dims
from onnxrecipe.spec.calls import Call
from onnxrecipe.spec.dims import Dim, Shape
from onnxrecipe.spec.facts import Fact
from onnxrecipe.transforms.builder import Builder
from onnxrecipe.transforms.measuring import Yardstick
from onnxrecipe.transforms.resizing.layouts import Layouts
from onnxrecipe.transforms.resizing.variables import Variables

REWRITE = "If it did, have a `rewrite` before this step take it from a Shape"
Window = int | Literal["none"] | None
Use = tuple[ir.Node, int]
Guesses = Iterator[tuple[ir.Node, "Guess"]]
Axes = Mapping[int, "Dim"]  # the dims that some axes of a tensor are to follow


class Guess(NamedTuple):
    text: str
    remedy: str = ""  # if the guess is wrong
    can_leave: bool = False  # the guess is that the node is right as it is, which `leave` confirms
    is_testable: bool = True  # the source's results at the new size tell, if that size is fixed


class MisfitError(Exception):
    """Why a node cannot follow the new size, and what to try."""


class Site(Struct, frozen=True):
    """A node, with its inputs as the repairs leave them."""

    model: Model
    node: ir.Node
    call: Call
    variables: Variables
    layouts: Layouts
    earlier: Mapping[Shape, None]  # the shapes with a changing dim so far, in order
    window: Window  # of attention, as the recipe states it

    def is_moved(self, dim: Dim) -> bool:
        return self.layouts.is_moved(self.variables, dim)

    def is_moved_size(self, dim: Dim) -> bool:
        return self.variables.is_size(dim) and self.is_moved(dim)


class NewAttributes(Struct, frozen=True):
    """New settings for a node."""

    settings: Mapping[str, Sequence[Dim]] = {}  # none if the node is right as it is
    op_type: str = ""  # another op, without attributes, to take the node's place
    swap: Sequence[int] | None = None  # see Placement
    layouts: Layouts = field(default_factory=Layouts)
    guess: Guess | None = None


class Workshop(Struct, frozen=True):
    """Where a new operand is built, just before the node that reads it."""

    builder: Builder
    yardstick: Yardstick
    made: Callable[[Growth], ir.Value]  # each is built once
    input_of: Callable[[ir.Node, int], ir.Value | None]  # as the repairs so far leave it

    def vector(self, sizes: Sequence[Dim]) -> ir.Value:
        return self.yardstick.measure(self.builder, sizes)

    def number(self, dim: Dim, dtype: ir.DataType) -> ir.Value:
        if isinstance(size := self.yardstick.size(dims.tidy(dim)), int):
            return self.builder.tensor(size, dtype)
        scalar = self.builder.op("Squeeze", self.vector([dim]), axes=[0])
        return scalar if dtype == ir.DataType.INT64 else self.builder.op("Cast", scalar, to=int(dtype))

    def positions(self, dim: Dim, after: int, dtype: ir.DataType) -> ir.Value:
        """0, 1, 2 and so on along an axis that has `after` axes after it."""
        if isinstance(size := self.yardstick.size(dim), int):
            return self.builder.constant(np.arange(size).astype(dtype.numpy()).reshape([-1] + [1] * after), "positions")
        flat = self.builder.op("Range", 0, self.number(dim, dtype), 1)
        return self.builder.op("Reshape", flat, [-1] + [1] * after) if after else flat

    def folded(self, value: ir.Value) -> ir.Value:
        """As one constant, if all sizes are numbers."""
        model = self.builder.model
        is_computed = value.producer() is not None and constants.is_const(model, value)
        return self.builder.constant(constants.read(model, value), "regrown") if is_computed else value


class Growth(Struct, frozen=True, eq=False):
    """A way to make a tensor again, for the new size."""

    build: Callable[[Workshop], ir.Value]
    kinds: Sequence[str] = ()  # what the constants in it were recognised as
    guesses: Sequence[Guess] = ()


class RepairPlan(Struct):
    variables: Variables
    shapes: dict[ir.Value, Fact] = {}
    order: dict[ir.Node, int] = {}  # a body's nodes come before the node that holds it
    sources: dict[Dim, dict[ir.Graph, tuple[ir.Value, int]]] = {}  # where a dim can be read
    new_attributes: dict[ir.Node, NewAttributes] = {}
    resized: dict[Use, dict[int, Dim]] = {}  # operands that get other sizes along some axes
    growths: dict[Use, Growth] = {}  # those of them that are not just repeated
    tiled: set[Use] = set()  # those that repeat a whole block, and not one slice
    guesses: list[tuple[ir.Node, Guess]] = []  # of the trace, beyond those of the attributes and the growths
    sites: list[Site] = []  # of all nodes, in order
    equalities: dict[tuple[Dim, Dim], ir.Node] = {}  # that a node needs, and some sizes break

    def shape_of(self, node: ir.Node, index: int) -> Shape | None:
        """Of an operand, with its repairs."""
        value, resized = node.inputs[index], self.resized.get((node, index), {})
        shape = self.shapes[value].shape if value in self.shapes else None
        return shape and tuple(resized.get(axis, dim) for axis, dim in enumerate(shape))
