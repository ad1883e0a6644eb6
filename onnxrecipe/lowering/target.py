"""What a runtime accepts, and whether a node is among that."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar

import onnx_ir as ir
from msgspec import Struct, field

from onnxrecipe.analysis import constants, settings, shapes
from onnxrecipe.errors import FitError, Place, UndecidedError
from onnxrecipe.graph import walk
from onnxrecipe.graph.model import Model
from onnxrecipe.lang import evaluation
from onnxrecipe.lang.env import AbsentError, Budget, Env
from onnxrecipe.lang.guards import first_objection
from onnxrecipe.lang.tree import Guard, Let, Symbol
from onnxrecipe.lang.values import NodeView, View
from onnxrecipe.lowering.avoiding import ATTR, NODE, Avoided
from onnxrecipe.rewrite.rule import Rule
from onnxrecipe.spec import ops
from onnxrecipe.spec.kinds import is_node
from onnxrecipe.spec.ops import OpKey

TENSOR = Symbol("x")


class Cause(NamedTuple):
    """Why a node does not fit."""

    place: Place | None
    reason: str
    tensor: ir.Value | None = None  # the one that fails `tensors`
    is_mistake: bool = False  # the table's own code has failed
    others: Sequence[ir.Node] = ()  # the rest of an avoided pattern


NO_ENTRY = Cause(None, "the table has no entry for this op")


class Row(Struct, frozen=True):
    """One form of an op that a table accepts, or refuses."""

    place: Place
    refuse: str | None = None
    where: tuple[Guard, ...] = ()
    let: Let = field(default_factory=Let)
    handles: frozenset[str] | None = None  # any other attribute has to be at its default


AnyRow = TypeVar("AnyRow", bound=Row)


def choose(rows: Iterable[AnyRow], env: Env, node: ir.Node | ir.Value) -> AnyRow | Cause:
    """The first row whose conditions hold."""
    cause = NO_ENTRY
    for row in rows:
        # The conditions that need no `let` go first, so that it runs only for nodes that they admit.
        guards = sorted(row.where, key=lambda guard: not guard.test.reads.isdisjoint(row.let.needs))
        try:
            if objection := first_objection(guards, env):
                cause = Cause(*objection)
                continue
            if row.refuse is None and row.handles is not None and (lost := _lost(env.model, node, row.handles)):
                cause = Cause(row.place, f"it has {lost}, which the entry neither reads nor lists under `ignore`")
                continue
            evaluation.run_let(row.let, env)
        except FitError as error:
            return Cause(error.place, error.message, is_mistake=not isinstance(error, UndecidedError | AbsentError))
        return row if row.refuse is None else Cause(row.place, row.refuse)
    return cause


def _lost(model: Model, node: ir.Node | ir.Value, handled: frozenset[str]) -> str:
    names = (name for name in (node.attributes if is_node(node) else ()) if name not in handled)
    return " and ".join(name for name in names if is_node(node) and not settings.is_default(model, node, name))


class Offer(NamedTuple):
    """A rule that a target may use."""

    rule: Rule
    when: Sequence[Guard]  # of the steps that it stands in
    opset: int  # the least that it needs


class Target(Struct, frozen=True):
    ops: Mapping[OpKey, Sequence[Row]] | None = None  # None for any op
    denied: Mapping[OpKey, Cause] = {}
    avoid: Sequence[Avoided] = ()
    tensors: tuple[Guard, ...] = ()
    least_opset: int | None = None
    most_opset: int | None = None
    ir_version: int | None = None  # the newest
    using: Sequence[Sequence[Offer]] = ()  # by recipe, the preferred one first
    approximate: bool = False
    otherwise: Literal["refuse", "keep", "split"] = "refuse"
    view: Callable[[Model, ir.Node], View] = NodeView  # what `node` is in a condition
    only_records: bool = False  # as in an export, which leaves out constants, bodies and functions

    @property
    def keeps_misfits(self) -> bool:
        return self.otherwise == "keep"

    def lists(self, key: OpKey) -> bool:
        return self.ops is not None and key in self.ops


class Judge:
    def __init__(self, model: Model, target: Target) -> None:
        self.model, self.target = model, target
        self._tensors: dict[ir.Value, Cause | None] = {}
        self._edits = len(model.journal)

    def subjects(self) -> Iterator[ir.Node]:
        """The nodes that have to fit, producers first. A function that the table lists is the runtime's own affair."""
        model, target = self.model, self.target
        for graph in [model.graph] if target.only_records else model.graphs():
            if target.ops is None or not model.in_function(graph):
                yield from graph

    def misfits(self) -> dict[ir.Node, Cause]:
        return {node: cause for node in self.subjects() if (cause := self.cause(node))}

    def cause(self, node: ir.Node, originals: Mapping[ir.Value, ir.Value] | None = None) -> Cause | None:
        """None if it fits. `originals` has the tensor of the model for each new one that is to take its place."""
        model, target = self.model, self.target
        if target.only_records and (not node.outputs or constants.is_const(model, node.outputs[0])):
            return None
        if cause := target.denied.get(ops.key_of(node)):
            return cause
        if target.ops is not None:
            view = target.view(model, node)
            env = Env(model, {NODE: view, ATTR: view.field("attr")}, Budget())
            if isinstance(chosen := choose(target.ops.get(ops.key_of(node), ()), env, node), Cause):
                if chosen.is_mistake:
                    raise FitError(chosen.reason, chosen.place, details=[f"at node {walk.title(node)}"])
                return chosen
        if node.version is not None:
            return Cause(None, f"opset {model.opset()} does not have it in this form")
        for value in (*node.inputs, *node.outputs) if target.tensors else ():
            if value is not None and value.name != "":
                cause = self.of_tensor(originals.get(value, value) if originals else value)
                if cause:
                    return cause
        for avoided in target.avoid:
            if nodes := avoided.nodes_at(model, node):
                return Cause(avoided.place, avoided.because, others=nodes[1:])
        return None

    def of_tensor(self, value: ir.Value) -> Cause | None:
        model = self.model
        if self._edits != len(model.journal):
            self._tensors, self._edits = {}, len(model.journal)
        if value not in self._tensors:
            guards = () if constants.is_const(model, value) else self.target.tensors
            objection = first_objection(guards, Env(model, {TENSOR: value}, Budget()))
            self._tensors[value] = objection and Cause(
                objection.place, f"{objection.reason} ({shapes.fact(model, value)})", value
            )
        return self._tensors[value]
