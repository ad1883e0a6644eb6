"""Converts a model node by node, or lists every node that stands in the way.

onnx's own converter works on whole models and stops at the first obstacle. Going node by node
finds every obstacle, and reaches bodies and functions.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import onnx_ir as ir
from msgspec.structs import replace

from onnxrecipe.analysis import shapes
from onnxrecipe.errors import FitError, count, some
from onnxrecipe.graph import editor, walk
from onnxrecipe.graph.effects import Doubt, KeptResults
from onnxrecipe.graph.fragment import Replacement
from onnxrecipe.graph.model import Model
from onnxrecipe.transforms.builder import Builder, NewerOpsetError
from onnxrecipe.transforms.opset import definitions, respelling
from onnxrecipe.transforms.opset.draft import Results

# Once-experimental ops. They have no schema, and runtimes accept them in older opsets only.
_RETIRED = "Affine ConstantFill Crop DynamicSlice GRUUnit ImageScaler ParametricSoftplus Scale ScaledTanh".split()
_RETIRED_IN = 10
_MOST_DOUBTS = 3
_HINT = "A `rewrite` before this step can replace that node."


def convert(model: Model, target: int) -> KeptResults:
    current, conversion = model.opset() or target, between(model, target)
    conversion.block_retired(current, target)
    conversion.convert(editor.set_opset(model, target))
    return conversion.finish(f"cannot convert the model from opset {current} to {target}")


def between(model: Model, target: int) -> Conversion:
    """One from the model's opset to another, not yet begun."""
    subject = f"opset {model.opset()} -> {target}"
    return Conversion(model, KeptResults(subject=subject, notes=[subject], hint=_HINT))


class _Culprit(NamedTuple):
    """A node that is gone, since its definition has replaced it."""

    op_type: str
    title: str


class Conversion:
    """Brings nodes to the model's opset, and notes what stands in the way."""

    def __init__(self, model: Model, effect: KeptResults) -> None:
        self.model, self.effect = model, effect
        self.blocked: dict[str, list[str]] = defaultdict(list)  # the nodes, by the reason
        self.doubted: list[Doubt] = []
        self._spelled_out: Counter[str] = Counter()

    @property
    def doubts(self) -> list[Doubt]:
        return list(dict.fromkeys(self.doubted))[:_MOST_DOUBTS]

    def block_retired(self, old: int, new: int) -> None:
        if old < _RETIRED_IN <= new:
            for node in self.model.nodes_of({("", name) for name in _RETIRED} - self.model.declared.keys()):
                self.blocked[f"{node.op_type} was retired in opset {_RETIRED_IN}"].append(walk.title(node))

    def convert(self, waiting: Iterable[ir.Node], culprit: _Culprit | None = None) -> None:
        target = self.model.opset() or 0
        for node in waiting:
            if node.graph is None:  # it was in the body of a node whose last reader has gone
                continue
            if not respelling.exists_at(node.op_type, target) and definitions.has_definition(self.model.op_of(node)):
                self.spell_out(node, culprit)
                continue
            builder = Builder(self.model, walk.home(node))
            try:
                results = respelling.respell(builder, node, target, self.doubted)
            except FitError as error:
                self._block(builder, error, node, culprit)
            else:
                self._replace(builder, node, results)

    def spell_out(self, node: ir.Node, culprit: _Culprit | None = None) -> None:
        """Replace a node by ONNX's own definition of its op."""
        builder = Builder(self.model, walk.home(node))
        try:
            results = definitions.spell_out(builder, node)
        except FitError as error:
            self._block(builder, error, node, culprit)
            return
        self._spelled_out[node.op_type] += culprit is None
        takeover = builder.standing_for(results.items(), self.model.is_used)
        if not takeover:
            editor.remove_dead(self.model, node.outputs)
            return
        culprit = culprit or _Culprit(node.op_type, walk.title(node))
        hint = f"ONNX's definition of {node.op_type} and the runtime disagree. {_HINT}"
        editor.replace(self.model, Replacement([node], builder, takeover, replace(self.effect, hint=hint)))
        new = [each for outer in builder.nodes for each in walk.with_inner_nodes(outer)]
        self.convert([each for each in new if each.version], culprit)

    def finish(self, failure: str) -> KeptResults:
        if self.blocked:
            groups = {why: list(dict.fromkeys(nodes)) for why, nodes in self.blocked.items()}
            details = [f"{why} ({count(len(nodes), 'node')}: {some(nodes, 20)})" for why, nodes in groups.items()]
            raise FitError(failure, details=details, hint="A `rewrite` before this step can replace those nodes.")
        notes = [
            f"{op}: {count(number, 'node')} spelled out by ONNX's definition"
            for op, number in (+self._spelled_out).items()
        ]
        return replace(self.effect, notes=[*self.effect.notes, *notes], doubts=self.doubts)

    def _block(self, builder: Builder, error: FitError, node: ir.Node, culprit: _Culprit | None) -> None:
        builder.discard()
        why = error.need if isinstance(error, NewerOpsetError) else error.message
        self.blocked[f"in the definition of {culprit.op_type}, {why}" if culprit else why].append(
            culprit.title if culprit else walk.title(node)
        )

    def _replace(self, builder: Builder, node: ir.Node, results: Results | None) -> None:
        model = self.model
        if results is None:
            editor.use_model_opset(model, node)
            return
        # An output that nothing reads may have another type now, as the mask of a Dropout does.
        pairs = {old: new for old, new in zip(node.outputs, results, strict=False) if old.name}
        unread = [old for old in node.outputs[1:] if old in pairs and not model.is_used(old)]
        retyped = [old for old in unread if shapes.fact(model, old).dtype != shapes.fact(model, pairs[old]).dtype]
        takeover = builder.with_copies({old: new for old, new in pairs.items() if old not in retyped})
        for heir in [each for each in builder.nodes if each.op_type == node.op_type][:1] or builder.nodes[-1:]:
            editor.inherit(model, heir, node, documentation=True)
        editor.replace(model, Replacement([node], builder, takeover, self.effect))
