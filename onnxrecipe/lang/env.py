"""What code sees while it runs: its variables, the model, and a budget."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import onnx_ir as ir
from msgspec import Struct

from onnxrecipe import limits
from onnxrecipe.analysis import constants
from onnxrecipe.errors import FitError, UndecidedError
from onnxrecipe.graph.model import Model
from onnxrecipe.lang.tree import Let, Symbol
from onnxrecipe.lang.values import Value
from onnxrecipe.spec import dtypes, literals
from onnxrecipe.spec.dtypes import Array
from onnxrecipe.spec.kinds import is_tensor
from onnxrecipe.transforms.builder import Builder

_SIZED = (list, dict, str)
_COPIED_PER_STEP = 64  # items, which take about as long to copy as one step of code


class AbsentError(FitError):
    """Code used something that is not there: a None, or an index past the end. A guard takes that as "no"."""


class Budget(Struct):
    """What code may still spend. That of one match draws on that of the whole step."""

    steps: int = limits.EXPRESSION_STEPS
    elements: int = limits.ARRAY_ELEMENTS
    parent: Budget | None = None
    _read: set[Hashable] = set()

    @classmethod
    def for_step(cls, model: Model, per_node: int = limits.RUN_STEPS_PER_NODE) -> Budget:
        return cls(limits.RUN_STEPS + per_node * model.node_count(), limits.RUN_ELEMENTS)

    def read(self, source: Hashable, elements: int) -> None:
        self.allow_for(source, elements)
        self.spend(elements=elements)

    def allow_for(self, source: Hashable, elements: int) -> None:
        """Work on a large weight is allowed to be large: the first read of each raises the budget."""
        if source not in self._read:
            self._read.add(source)
            self.spend(elements=-limits.ELEMENTS_PER_WEIGHT_ELEMENT * elements)

    def spend(self, steps: int = 0, elements: int = 0) -> None:
        self.steps -= steps
        self.elements -= elements
        if self.steps < 0:
            raise FitError("this code is over its budget of steps", hint="See docs/limits.md.")
        if self.elements < 0:
            raise FitError("this code is over its budget of array elements", hint="See docs/limits.md.")
        if self.parent:
            self.parent.spend(steps, elements)


class Env(Struct):
    """It serves one match, one record or one step, and is good until the next edit."""

    model: Model
    variables: dict[Symbol, Value]
    budget: Budget
    builder: Builder | None = None  # where capitalised calls put their nodes
    consulted: list[ir.Node] | None = None  # gets each node that `producer` returns
    lines_run: dict[Let, int] = {}
    chosen: set[ir.Value] = set()  # as by `m = Less(a, b) if c else None`, for a later `if m`

    @classmethod
    def for_step(cls, model: Model, variables: dict[Symbol, Value] | None = None) -> Env:
        return cls(model, variables or {}, Budget.for_step(model))

    def value_of(self, symbol: Symbol) -> Value:
        try:
            return self.variables[symbol]
        except KeyError:
            raise FitError(f'"{symbol.name}" has no value, since no line that assigns it has run') from None

    def plain(self, item: Value) -> Value:
        """`item`, with a tensor read into an array of its own type."""
        if not is_tensor(item):
            return item
        try:
            array = constants.read(self.model, item)
        except UndecidedError as error:
            error.hint = "Operators and lower-case functions compute now. For a node, write Add(a, b) and so on."
            raise
        self.budget.read(item, array.size)
        return array

    def array(self, item: Value) -> Array:
        """`item` as an array to compute with. Floats narrower than float32 are widened to it."""
        if item is None:
            raise AbsentError("a value is absent (None) where a number is needed")
        array = literals.as_array(self._read_all(item))
        if array.dtype.kind in "OUS":
            raise FitError("text is no use where a number is needed")
        dtype = dtypes.of(array)
        if dtype.is_floating_point() and dtype.bitwidth < 32:
            return array.astype(np.float32)
        return array.astype(np.int32) if dtype.bitwidth < 8 else array

    def _read_all(self, item: Value) -> Value:
        item = [self._read_all(each) for each in item] if isinstance(item, list) else self.plain(item)
        if isinstance(item, list):  # the same array may stand in a list many times
            self.budget.spend(elements=sum(each.size for each in item if isinstance(each, np.ndarray)))
        return item

    def made(self, result: Value) -> Value:
        """Charge for a value that code has just made, and return it in the language's own types."""
        if isinstance(result, int):
            if result.bit_length() > limits.INTEGER_BITS:
                raise FitError(f"this number has more than {limits.INTEGER_BITS} bits")
        elif isinstance(result, np.ndarray):
            self.budget.spend(elements=result.size)
        elif isinstance(result, np.generic):
            return np.asarray(result)
        elif isinstance(result, _SIZED):
            pending: list[list[Value] | dict[Hashable, Value] | str] = [result]
            while pending:  # by its full size, however often its parts are shared
                item = pending.pop()
                self.budget.spend(len(item))
                if not isinstance(item, str):
                    parts = item.values() if isinstance(item, dict) else item
                    pending += [part for part in parts if isinstance(part, _SIZED)]
        elif isinstance(result, complex):
            raise FitError("the result is not a real number")
        return result

    def grown(self, result: Value, added: Value) -> Value:
        """As `made`, for a copy of a list, a map or a text that was paid for, with something `added`."""
        self.made(added)
        self.budget.spend(len(result) // _COPIED_PER_STEP if isinstance(result, _SIZED) else 0)
        return result

    def afford(self, elements: float) -> None:
        """Refuse an array that would be over the budget, before it is made."""
        if elements > self.budget.elements:
            self.budget.spend(elements=self.budget.elements + 1)
