"""The sizes at which a model with new dynamic dims runs, if those are not all."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import onnx_ir as ir

from onnxrecipe.graph import walk
from onnxrecipe.spec import dims
from onnxrecipe.transforms.resizing.planning import Guess, RepairPlan

_TRIED = 130  # sizes after the old one; past the stride of any network
_MULTIPLES_TRIED = 4


def restrictions(plan: RepairPlan, leave: Collection[str]) -> Iterator[tuple[ir.Node, str, Guess | None]]:
    """For each dim that cannot have any size: a node that needs that, and the sentence that says so.

    Mostly the source of the model has the same limit. It is a guess where padding shows that it had none.
    """
    variables = plan.variables
    for symbol, old in variables.old.items():
        if not dims.is_symbolic(variables.new[symbol]) or not isinstance(old, int):
            continue
        failing = (_failing(plan, symbol, size) for size in range(old + 1, old + _TRIED))
        culprits = {node: None for nodes in failing for node in nodes}
        if not culprits:
            continue
        fitting = (
            step
            for step in range(2, old + 1)
            if old % step == 0 and not any(_failing(plan, symbol, old + step * k) for k in range(1, _MULTIPLES_TRIED))
        )
        sizes = f"multiples of {step}" if (step := next(fitting, None)) else "some sizes"
        text = f"{dims.plain(variables.new[symbol])} works only for {sizes}"
        padded = [node for node in culprits if any(_is_pad(value) for value in walk.reads(node))]
        remedy = "The padding before it is a constant now, so the model takes only such sizes"
        is_doubt = bool(padded) and all(walk.title(node) not in leave for node in padded)
        yield next(iter(padded or culprits)), text, Guess(text, remedy, can_leave=True) if is_doubt else None


def _failing(plan: RepairPlan, symbol: dims.Symbolic, size: int) -> list[ir.Node]:
    variables, found = plan.variables, []
    for (a, b), node in plan.equalities.items():
        if symbol in (symbols := dims.symbols(a) | dims.symbols(b)):
            sizes = {each: variables.number(each) for each in symbols} | {symbol: size}
            found += [node] if dims.evaluate(a, sizes) != dims.evaluate(b, sizes) else []
    return found


def _is_pad(value: ir.Value) -> bool:
    return (node := value.producer()) is not None and node.op_type == "Pad"
