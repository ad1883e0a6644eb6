"""Finds the nodes that two models have in common, and the edits between them.

Nodes that are known by their weights or their names are anchors. From those, it follows the edges for as long as both
models do the same. What is left falls into regions, each of which a rule could have replaced.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.diffing.pairing import Fingerprints, paired_bodies
from onnxrecipe.graph import value_info
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import ops

_REACH = 6  # nodes that an edit takes in, to get at a tensor that its new nodes read


class Edit(Struct, eq=False):
    """Without old nodes, it stands before an input or behind the outputs."""

    old: list[ir.Node] = []
    new: list[ir.Node] = []
    results: dict[ir.Value, ir.Value] = {}  # each old tensor, and what its readers get now
    sources: dict[ir.Value, ir.Value] = {}  # each tensor that the new nodes read, and the old one that it is


class Alignment:
    def __init__(self, first: Model, second: Model) -> None:
        table: dict[Hashable, int] = {}
        self.a, self.b = a, b = Fingerprints(first, table), Fingerprints(second, table)
        self.kept: dict[ir.Node, ir.Node] = {}
        self._taken: set[ir.Node] = set()
        self._olds, self._news = ([n for graph in side.model.graphs() for n in side.nodes(graph)] for side in (a, b))
        self._anchor(lambda side, node: side.exact.get(node.outputs[0]))
        self._anchor(lambda side, node: side.local.get(node) if _has_weights(side, node) else None)
        self._anchor(lambda side, node: (side.local.get(node), node.outputs[0].name))
        self._follow()
        self._anchor(lambda side, node: side.local.get(node), in_order=True)
        self._follow()
        while doubtful := self._crossed() or [node for edit in self._regions() for node in self._context(edit)]:
            for node in doubtful:
                self.kept.pop(node, None)
        self.edits = self._regions()

    # Which nodes stay

    def _anchor(self, sign: Callable[[Fingerprints, ir.Node], Hashable], in_order: bool = False) -> None:
        """Pairs the nodes that alone have a sign on their side; `in_order`, also where as many have it on both."""
        found: dict[Hashable, tuple[list[ir.Node], list[ir.Node]]] = defaultdict(lambda: ([], []))
        for node in (each for each in self._olds if each not in self.kept):
            found[sign(self.a, node)][0].append(node)
        for node in (each for each in self._news if each not in self._taken):
            found[sign(self.b, node)][1].append(node)
        for key, (olds, news) in found.items():
            if key is not None and len(olds) == len(news) and (in_order or len(olds) == 1):
                for old, new in zip(olds, news, strict=True):
                    self._keep(old, new)

    def _keep(self, old: ir.Node, new: ir.Node) -> bool:
        if old in self.kept or new in self._taken or old not in self.a.local:
            return False
        if self.a.local[old] != self.b.local.get(new) or len(old.outputs) != len(new.outputs):
            return False
        self.kept[old] = new
        self._taken.add(new)
        return True

    def _follow(self) -> None:
        same = self.supplied()
        waiting = [*same.items(), *((old, new) for _, old, new in self._demands(same))]
        for before, after in waiting:  # grows
            same.setdefault(before, after)
            pairs = [(before.producer(), after.producer())] if before.index() == after.index() else []
            for reader in (each for each in before.consumers() if each not in self.kept):
                others = (each for each in after.consumers() if each not in self._taken)
                pairs += [(reader, other) for other in others if self._reads_the_same(reader, other, same)][:1]
            for old, new in pairs:
                if old and new and self._keep(old, new):
                    same.update(zip(old.outputs, new.outputs, strict=True))
                    waiting += [*zip(old.outputs, new.outputs, strict=True), *self._operands(old, new, same)]

    def _reads_the_same(self, old: ir.Node, new: ir.Node, same: dict[ir.Value, ir.Value]) -> bool:
        is_alike = self.a.local.get(old) == self.b.local.get(new)
        return is_alike and all(same.get(before) is after for before, after in self._operands(old, new, same))

    def _operands(self, old: ir.Node, new: ir.Node, same: dict[ir.Value, ir.Value]) -> list[tuple[ir.Value, ir.Value]]:
        """Of two nodes that are alike: those that are no weights, side by side."""
        olds, news = (
            [value for value in node.inputs if value is not None and side.weight(value) is None]
            for side, node in ((self.a, old), (self.b, new))
        )
        if (
            ops.commutes(old)
            and len(olds) == len(news) == 2
            and any(same.get(olds[at]) is news[1 - at] for at in (0, 1))
        ):
            news.reverse()
        return list(zip(olds, news, strict=False))

    def _graphs(self) -> Iterator[tuple[ir.Graph, ir.Graph]]:
        first, second = self.a.model.ir, self.b.model.ir
        yield first.graph, second.graph
        yield from (
            (each.graph, second.functions[key].graph)
            for key, each in first.functions.items()
            if key in second.functions
        )
        yield from paired_bodies(self.kept) if self.a.model.owners else ()

    def supplied(self) -> dict[ir.Value, ir.Value]:
        """The inputs, and the results of the nodes that stay."""
        same: dict[ir.Value, ir.Value] = {}
        for left, right in self._graphs():
            is_main = left is self.a.model.graph
            same.update(
                paired_ends(self.a.model.inputs, self.b.model.inputs)
                if is_main
                else zip(left.inputs, right.inputs, strict=False)
            )
        for old, new in self.kept.items():
            same.update(zip(old.outputs, new.outputs, strict=True))
        return same

    def _demands(self, same: dict[ir.Value, ir.Value]) -> Iterator[tuple[ir.Node | None, ir.Value, ir.Value]]:
        """What the nodes that stay read on either side; and the outputs, which no node reads."""
        for old, new in self.kept.items():
            yield from ((old, before, after) for before, after in self._operands(old, new, same))
        for left, right in self._graphs():
            is_main = left is self.a.model.graph
            for before, after in (
                paired_ends(left.outputs, right.outputs) if is_main else zip(left.outputs, right.outputs, strict=False)
            ):
                if self.a.weight(before) is None and not (is_main and is_another_end(before, after)):
                    yield None, before, after

    def _crossed(self) -> list[ir.Node]:
        """Nodes that cannot stay: a rule gives all readers of a tensor the same new one, and replaces its node."""
        same, readers = self.supplied(), defaultdict(list)
        for reader, before, after in self._demands(same):
            readers[before].append((reader, after))
        makers: list[ir.Node | None] = []
        others: list[ir.Node | None] = []
        rest: list[ir.Node | None] = []
        for before, pairs in readers.items():
            wanted, usual = {after for _, after in pairs}, same.get(before, pairs[-1][1])
            is_for_all, maker = len(wanted) == 1, before.producer()
            if wanted != {usual} and not (is_for_all and not maker and is_another_end(before, usual)):
                straying = [reader for reader, after in pairs if after is not usual]
                makers += [maker] if is_for_all else []
                if is_for_all and maker and all(reader in self.kept for reader in before.consumers()):
                    rest.append(maker)  # new nodes follow it
                else:
                    others += straying
                    rest += straying
        # A node without weights may have been paired by chance, so those give way first.
        weightless = [[node for node in each if node and not _has_weights(self.a, node)] for each in (makers, others)]
        for doubtful in (*weightless, [node for node in rest if node]):
            if crossed := [node for node in doubtful if node in self.kept]:
                return crossed
        return []

    def _context(self, edit: Edit) -> Iterator[ir.Node]:
        """Nodes that stay, and yet belong to an edit."""
        read = {value for node in edit.old for value in node.inputs if value and self.a.weight(value) is None}
        if not edit.old or not edit.results:
            return
        for reader in (node for value in edit.results for node in value.consumers() if node in self.kept):
            if not _has_weights(self.a, reader) and not (read - edit.results.keys()).isdisjoint(reader.inputs):
                yield reader  # as the Mul of x * Sigmoid(x), without which the pattern would fit any Sigmoid
        if lacking := set(edit.sources.values()) - read:
            ring = [[node] for value in read if (node := value.producer()) in self.kept and node]
            for path in ring:  # grows
                if not lacking.isdisjoint(path[-1].inputs):
                    yield from path
                    return
                if len(path) < _REACH and len(ring) < _REACH**3:
                    ring += [[*path, node] for node in path[-1].predecessors() if node in self.kept]

    # What is left

    def _regions(self) -> list[Edit]:
        same, taken = self.supplied(), set(self.kept.values())
        olds = [node for node in self._olds if node not in self.kept]
        news = [node for node in self._news if node not in taken]
        results = {before: after for _, before, after in self._demands(same) if same.get(before) is not after}
        links: dict[object, list[object]] = {each: [] for each in (*olds, *news, *results)}
        edges = [(node, value.producer()) for node in (*olds, *news) for value in node.inputs if value]
        ties = [(before, value.producer()) for before, after in results.items() for value in (before, after)]
        for one, other in (*edges, *ties):
            if other is not None and other in links:
                links[one].append(other)
                links[other].append(one)
        homes: dict[object, Edit] = {}
        for start in links:
            ring, edit = [start], Edit()
            for member in ring:  # grows
                if homes.setdefault(member, edit) is edit:
                    ring += [each for each in links[member] if each not in homes]
                    homes.update(dict.fromkeys(links[member], edit))
        origins = {after: before for before, after in same.items()}
        for node in olds:
            homes[node].old.append(node)
        for node in news:
            homes[node].new.append(node)
            homes[node].sources.update((value, origins[value]) for value in node.inputs if value in origins)
        for value in (each for node in (None, *olds) for each in (node.outputs if node else self.a.model.inputs)):
            if after := results.get(value):
                homes[value].results[value] = after
                homes[value].sources.update({after: origins[after]} if after in origins else {})
        return list(dict.fromkeys(homes.values()))


def paired_ends(olds: Sequence[ir.Value], news: Sequence[ir.Value]) -> Iterable[tuple[ir.Value, ir.Value]]:
    """Inputs or outputs by name; and the others in order, if there are as many on both sides."""
    named = {value.name: value for value in news}
    pairs = {value: named[value.name] for value in olds if value.name in named}
    others = [value for value in olds if value not in pairs], [value for value in news if value not in pairs.values()]
    return [*pairs.items(), *(zip(*others, strict=True) if len(others[0]) == len(others[1]) else ())]


def is_another_end(old: ir.Value, new: ir.Value) -> bool:
    """Whether two inputs or outputs differ in their type or their shape."""
    before, after = value_info.declared(old), value_info.declared(new)
    if old.is_graph_output():
        return before.contradicts(after)
    return old.graph is not None and old.is_graph_input() and str(before) != str(after)


def _has_weights(side: Fingerprints, node: ir.Node) -> bool:
    return any(side.weight(value) is not None for value in node.inputs)
