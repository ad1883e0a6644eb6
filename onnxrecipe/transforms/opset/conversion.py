"""Converts a model node by node, or lists every node that stands in the way.

onnx's own converter works on whole models and stops at the first obstacle. Going node by node
finds every obstacle, and reaches bodies and functions.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import onnx_ir as ir

from onnxrecipe.errors import FitError, count, some
from onnxrecipe.graph import editor, walk
from onnxrecipe.graph.effects import Assumption, KeptResults
from onnxrecipe.graph.fragment import Replacement
from onnxrecipe.graph.model import Model
from onnxrecipe.transforms.builder import Builder, NewerOpsetError
from onnxrecipe.transforms.opset import respelling
from onnxrecipe.transforms.opset.draft import Results

# Once-experimental ops. They have no schema, and runtimes accept them in older opsets only.
_RETIRED = "Affine ConstantFill Crop DynamicSlice GRUUnit ImageScaler ParametricSoftplus Scale ScaledTanh".split()
_RETIRED_IN = 10
_MOST_DOUBTS = 3


def convert(model: Model, target: int) -> KeptResults:
    subject, current = f"opset {model.opset()} -> {target}", model.opset() or target
    blocked = defaultdict(list)
    assumed: list[Assumption] = []
    effect = KeptResults(subject=subject, notes=[subject], hint="A `rewrite` before this step can replace that node.")
    if current < _RETIRED_IN <= target:
        for node in model.nodes_of({("", name) for name in _RETIRED} - model.declared.keys()):
            blocked[f"{node.op_type} was retired in opset {_RETIRED_IN}"].append(walk.title(node))
    for node in editor.set_opset(model, target):
        if node.graph is None:  # it was in the body of a node whose last reader has gone
            continue
        builder = Builder(model, walk.home(node))
        try:
            results = respelling.respell(builder, node, target, assumed)
        except FitError as error:
            builder.discard()
            blocked[error.need if isinstance(error, NewerOpsetError) else error.message].append(walk.title(node))
        else:
            _replace(builder, node, results, effect)
    if blocked:
        raise FitError(
            f"cannot convert the model from opset {current} to {target}",
            details=[f"{why} ({count(len(nodes), 'node')}: {some(nodes, 20)})" for why, nodes in blocked.items()],
            hint="A `rewrite` before this step can replace those nodes.",
        )
    return replace(effect, assumptions=assumed[:_MOST_DOUBTS])


def _replace(builder: Builder, node: ir.Node, results: Results | None, effect: KeptResults) -> None:
    model = builder.model
    if results is None:
        editor.use_model_opset(model, node)
        return
    takeover = builder.with_copies({old: new for old, new in zip(node.outputs, results, strict=False) if old.name})
    for heir in [each for each in builder.nodes if each.op_type == node.op_type][:1] or builder.nodes[-1:]:
        editor.inherit(model, heir, node, documentation=True)
    editor.replace(model, Replacement([node], builder, takeover, effect))
