"""The steps that may lead from one model to another, as the data of a recipe. Only applying them shows that they do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from onnxrecipe.analysis import shapes
from onnxrecipe.diffing import rules
from onnxrecipe.diffing.alignment import Alignment, Edit, paired_ends
from onnxrecipe.errors import FitError
from onnxrecipe.graph import value_info, walk
from onnxrecipe.spec import dims, dtypes
from onnxrecipe.spec.facts import Fact

Step = dict[str, object]


def for_inputs(alignment: Alignment) -> Iterator[Step]:
    """Those that change nodes all over the model come first, and the rest is worked out from their result."""
    first, second = alignment.a.model, alignment.b.model
    if first.opset() != second.opset():
        yield {"opset": second.opset()}
    resized = {}
    for old, new in paired_ends(first.inputs, second.inputs):
        edit = _edit_before(alignment, old)
        before, after = value_info.declared(old), shapes.fact(second, edit.results[old] if edit else new)
        is_known = after.shape is not None and not (edit and any(map(dims.is_unknown, after.shape)))
        if is_known and before.dtype == after.dtype and _shape(before) != _shape(after):
            resized[_text(old.name)] = _shape(after)
    if resized:
        yield {"shapes": {"inputs": resized}}


def for_ends(alignment: Alignment) -> Iterator[Step]:
    """They follow the rules, which keep the names of what they replace."""
    first, second = alignment.a.model, alignment.b.model
    names = {}
    for old, new in paired_ends(first.inputs, second.inputs):
        names[str(new.name)] = str(old.name)
        if edit := _edit_before(alignment, old):
            code = _code(alignment, edit.new, {new: "x"}, {edit.results[old]: "y"})
            dtype, shape = dtypes.name(new.dtype) if new.dtype else None, _shape(value_info.declared(new))
            yield {"prepend": {"input": _text(old.name), "dtype": dtype, "shape": shape, "nodes": code}}
    same = alignment.supplied() | {old: new for edit in alignment.edits for old, new in edit.results.items()}
    origins = {new: old for old, new in sorted(same.items(), key=lambda pair: pair[0].is_graph_output())}
    direct = {str(new.name): str(origins[new].name) for new in second.graph.outputs if new in origins}
    results = {new: f"result{number}" for number, new in enumerate(second.graph.outputs) if new not in origins}
    nodes = list(walk.upstream(results, lambda value: value in origins or alignment.b.weight(value) is not None))
    sources = list(dict.fromkeys(value for node in nodes for value in node.inputs if value in origins))
    read = [str(origins[value].name) for value in sources]
    if {*direct.values(), *read} != {value.name for value in first.graph.outputs}:
        yield {"extract": {"outputs": list(map(_text, dict.fromkeys([*direct.values(), *read])))}}
    names |= direct | {str(new.name): name for new, name in results.items()}
    if results:
        code = _code(alignment, nodes, {value: f"x[{number}]" for number, value in enumerate(sources)}, results)
        stay = {"keep": True} if set(read) & set(direct.values()) else {}
        yield {"append": {"output": list(map(_text, read)), "nodes": code, "results": list(results.values()), **stay}}
        if stay and not set(read) <= set(direct.values()):
            yield {"extract": {"outputs": [_text(names[str(value.name)]) for value in second.graph.outputs]}}
    in_the_way = (name for name in names if name not in names.values() and first.find(name) in same)
    names |= {first.index.fresh_name(name): name for name in list(in_the_way)}
    if renamed := {_text(old): _text(new) for new, old in names.items() if old != new}:
        yield {"rename": renamed}


def for_order(alignment: Alignment) -> Step:
    ends = {"inputs": alignment.b.model.inputs, "outputs": alignment.b.model.graph.outputs}
    return {"reorder": {side: [_text(value.name) for value in values] for side, values in ends.items() if values}}


def _edit_before(alignment: Alignment, value: ir.Value) -> Edit | None:
    return next((edit for edit in alignment.edits if value in edit.results and not edit.old), None)


def _code(
    alignment: Alignment, nodes: Sequence[ir.Node], sources: dict[ir.Value, str], results: dict[ir.Value, str]
) -> str:
    writer = rules.ReplacementPrinter(alignment, {})
    writer.names, writer.taken = sources | results, {*writer.taken, "x", *results.values()}
    code = "".join(f"{line}\n" for line in rules.lines(writer, nodes, results, {}))
    if writer.lacks:
        raise FitError(f"the nodes around {walk.title(nodes[-1])} cannot be written: {writer.lacks[0]}")
    return code


def _shape(fact: Fact) -> list[object]:
    return [-1 if dims.is_unknown(dim) else dims.plain(dim) for dim in fact.shape or ()]


def _text(name: str | None) -> str:
    """So that it does not pass for a parameter."""
    return f"${name}" if str(name).startswith("$") else str(name)
