"""Nodes and constants that are not yet part of the model, and the replacement of old tensors by them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from typing import Self

import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.errors import Place
from onnxrecipe.graph import walk
from onnxrecipe.graph.effects import Effect
from onnxrecipe.spec.ops import OpKey

Takeover = Mapping[ir.Value, ir.Value]  # each old tensor, and the new one that its readers get


class Fragment:
    """Its nodes may read tensors of the model. So give it to the editor, or `discard` it."""

    def __init__(self, graph: ir.Graph, origin: Place | None = None) -> None:
        self.graph = graph  # that it is meant for
        self.origin = origin  # the recipe line to blame for it, if that is not the running step's
        self.nodes: list[ir.Node] = []
        self.constants: list[ir.Value] = []
        self.hints: dict[ir.Value, str] = {}  # a word for each new tensor's name
        self.overloads: Mapping[OpKey, str] = {}  # which function a call means, where several have one name
        self.ifs: list[ir.Node] = []  # those whose branches are new, at any depth

    def add_node(
        self, key: OpKey, inputs: Sequence[ir.Value | None], attributes: Sequence[ir.Attr] = (), outputs: int = 1
    ) -> Sequence[ir.Value]:
        values = [ir.Value()] if outputs == 1 else [ir.Value() for _ in range(outputs)]  # quicker than `num_outputs`
        node = ir.Node(key[0], key[1], inputs, attributes, overload=self.overloads.get(key, ""), outputs=values)
        self.nodes.append(node)
        return node.outputs

    def add_like(
        self, old: ir.Node, inputs: Sequence[ir.Value | None], attributes: Sequence[ir.Attr], version: int | None = None
    ) -> Sequence[ir.Value]:
        """A node with the op, outputs and documentation of `old`. It may be of another opset than the model."""
        outputs = [ir.Value(name=None if value.name else "") for value in old.outputs]
        self.hints |= {new: value.name[-100:] for new, value in zip(outputs, old.outputs, strict=True) if value.name}
        node = ir.Node(
            old.domain,
            old.op_type,
            inputs,
            attributes,
            overload=old.overload,
            outputs=outputs,
            version=version,
            doc_string=old.doc_string,
            metadata_props=dict(old.metadata_props),
        )
        self.nodes.append(node)
        return outputs

    def add_initializer(self, tensor: ir.TensorProtocol, hint: str = "constant") -> ir.Value:
        value = ir.Value(const_value=tensor)
        self.constants.append(value)
        self.hints[value] = hint
        return value

    def copy_of(self, value: ir.Value) -> ir.Value:
        return self.add_node(("", "Identity"), [value])[0]

    def with_copies(self, takeover: Takeover) -> dict[ir.Value, ir.Value]:
        """`takeover` as it can be carried out.

        A new tensor is copied if it is one of the old ones, or cannot be given the name of the output that it replaces.
        """
        feasible: dict[ir.Value, ir.Value] = {}
        outputs: set[ir.Value] = set()
        for old, new in takeover.items():
            if new is old:
                continue
            needs_copy = takeover.get(new, new) is not new
            if old.is_graph_output():
                maker = new.producer()
                can_be_renamed = maker is not None and maker.graph in (None, old.graph) and not new.is_graph_output()
                needs_copy = needs_copy or not can_be_renamed or new in outputs
                if not needs_copy:
                    outputs.add(new)
            feasible[old] = self.copy_of(new) if needs_copy else new
        return feasible

    def standing_for(self, pairs: Iterable[tuple[ir.Value, ir.Value]], is_used: Callable[[ir.Value], bool]) -> Takeover:
        """The takeover of those old tensors that are used. The fragment keeps only what that needs."""
        takeover = self.with_copies({old: new for old, new in pairs if is_used(old)})
        self.keep_only(takeover.values())
        return takeover

    def keep_only(self, needed: Collection[ir.Value]) -> None:
        """Drop the nodes and constants that `needed` can do without."""
        kept, needed = [], set(needed)
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs) or any(value.uses() for value in node.outputs):
                kept.append(node)
            else:
                for each in walk.with_inner_nodes(node):
                    each.resize_inputs(0)
        self.nodes = kept[::-1]
        if self.constants:
            self.constants = [value for value in self.constants if value.uses() or value in needed]

    def discard(self) -> None:
        self.keep_only(())

    @contextmanager
    def discarded_on_error(self) -> Iterator[Self]:
        try:
            yield self
        except BaseException:
            self.discard()
            raise

    @contextmanager
    def provisionally_named(self) -> Iterator[None]:
        """For matching rules against its nodes, since an output without a name is taken to be absent."""
        unnamed = [(node, value) for node in self.nodes for value in node.outputs if value.name is None]
        for node, value in unnamed:
            value.name = f"the new {node.op_type}"
        try:
            yield
        finally:
            for _, value in unnamed:
                value.name = None


class Basis(Enum):
    """Why the new tensors of a replacement should equal the old ones."""

    CLAIM = auto()  # someone says so, and running both will tell
    IDENTITY = auto()  # they are the same bytes or the same nodes, under another name
    INFERENCE = auto()  # inferred shapes say so, which running the replaced nodes alone cannot test


class Replacement(Struct):
    """One local change. It is checked by itself, just before it is made."""

    nodes: Sequence[ir.Node]  # those that it is about; messages name the first
    fragment: Fragment
    takeover: Takeover  # as `with_copies` returns it
    effect: Effect
    basis: Basis = Basis.CLAIM
    context: Sequence[ir.Node] = ()  # other nodes that it relies on

    @property
    def stem(self) -> str:
        """What the new names begin with."""
        return str(next(iter(self.takeover or self.nodes[0].outputs)).name)
