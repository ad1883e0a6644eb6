"""`precision`: computes in float16, bfloat16 or float32."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir
from msgspec.structs import replace

from onnxrecipe.graph import walk
from onnxrecipe.graph.effects import Effect
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.recipe.plan import Log, Step
from onnxrecipe.spec import dtypes, ops
from onnxrecipe.steps.selection import node_names
from onnxrecipe.transforms.precision import conversion


def load(item: Item, context: Context) -> Step:
    except_ops = frozenset(
        key for each in item.listed("except_ops") for key in context.scope.ops(each.text, each.place)
    )
    target = dtypes.BY_NAME[item.text if isinstance(item.value, str) else item.option("to", "float16")]
    return Precision(
        target, item.option("keep_io", True), except_ops, item.names("except_nodes"), item.option("tolerance")
    )


class Precision(Step, frozen=True):
    target: ir.DataType
    keep_io: bool
    except_ops: frozenset[ops.OpKey]
    except_nodes: Sequence[str]
    tolerance: float | None

    def run(self, model: Model, log: Log) -> Effect:
        names = set(node_names(model, self.except_nodes))

        def is_excepted(node: ir.Node) -> bool:
            return ops.key_of(node) in self.except_ops or walk.title(node) in names

        effect = conversion.convert(model, self.target, self.keep_io, is_excepted, log.measure)
        hint = "List what has to stay as it is under `except_ops` or `except_nodes`."
        return replace(effect, tolerance=self.tolerance, hint=hint)
