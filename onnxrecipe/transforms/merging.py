"""Chains a second model after a model, or before it."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from onnxrecipe.analysis import shapes
from onnxrecipe.errors import FitError
from onnxrecipe.graph import editor, value_info
from onnxrecipe.graph.effects import ChangedInterface
from onnxrecipe.graph.model import Model
from onnxrecipe.transforms import annotating, interface
from onnxrecipe.transforms.opset import conversion


def merge(model: Model, other: Model, connect: Mapping[str, str] | None, before: bool, prefix: str) -> ChangedInterface:
    """`connect` leads from outputs of the first to inputs of the second; None, from the only one to the only one."""
    _align(model, other)
    first, second = (other, model) if before else (model, other)
    links = _links(first, second, connect)
    inputs = [*first.graph.inputs, *(value for value in second.graph.inputs if value not in links)]
    outputs = [*(value for value in first.graph.outputs if value not in links.values()), *second.graph.outputs]

    # The other model's names get the prefix, but for those of inputs and outputs that are free, or come free now.
    linked = {*links, *links.values()}
    holders = {value: model.find(str(value.name)) for value in (*other.graph.inputs, *other.graph.outputs)}
    unprefixed = {value: holder for value, holder in holders.items() if value not in linked}
    unprefixed = {value: holder for value, holder in unprefixed.items() if holder is None or holder in linked}
    editor.absorb(model, other, lambda item: None if item in unprefixed else f"{prefix}{item.name}", at_start=before)
    displaced = [holder for holder in unprefixed.values() if holder is not None]
    editor.rename(model, {holder: model.index.fresh_name(f"{holder.name}/merged") for holder in displaced})
    editor.set_interface(model, inputs, outputs)
    for target, source in links.items():
        editor.redirect(model, target, source)
    annotating.refresh(model)
    return ChangedInterface()


def _links(first: Model, second: Model, connect: Mapping[str, str] | None) -> dict[ir.Value, ir.Value]:
    """The output of the first model that each connected input of the second gets."""
    links = {}
    for output_name, input_name in [(None, None)] if connect is None else connect.items():
        target = interface.choose(second.inputs, input_name, "input", "Set `connect`.")
        source = links[target] = interface.choose(first.graph.outputs, output_name, "output", "Set `connect`.")
        given = shapes.fact(first, source).filled_from(value_info.declared(source))
        if not interface.fits(given, wanted := shapes.fact(second, target)):
            raise FitError(f'the output "{source.name}" is {given}, and the input "{target.name}" is {wanted}')
    return links


def _align(model: Model, other: Model) -> None:
    """Bring both to the newer opset. On other domains and on functions, they have to agree."""
    newest = max(model.opset() or 0, other.opset() or 0)
    for each in (model, other):
        if newest and each.opset() != newest:
            conversion.convert(each, newest)
    for domain, version in other.graph.opset_imports.items():
        if model.graph.opset_imports.get(domain, version) != version:
            raise FitError(f"the two models import different versions of {domain}: {model.opset(domain)} and {version}")
    for key, function in other.ir.functions.items():
        ours = model.ir.functions.get(key, function)
        if ir.serde.serialize_function(ours) != ir.serde.serialize_function(function):
            raise FitError(f"the two models define the function {key[0]}.{key[1]} differently")
