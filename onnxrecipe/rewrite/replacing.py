"""Builds the replacement for one match, and has the editor make it. In between, it can still be discarded."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from onnxrecipe.analysis import shapes
from onnxrecipe.errors import Error, FitError, UndecidedError
from onnxrecipe.graph import editor, walk
from onnxrecipe.graph.effects import ChangedInterface, KeptResults
from onnxrecipe.graph.fragment import Replacement, Takeover
from onnxrecipe.graph.model import Model
from onnxrecipe.lang import evaluation
from onnxrecipe.lang.env import AbsentError
from onnxrecipe.lang.tree import Symbol
from onnxrecipe.rewrite import obstacles
from onnxrecipe.rewrite.binding import tensors_in
from onnxrecipe.rewrite.matcher import Match, Miss
from onnxrecipe.rewrite.rule import Found, Rule
from onnxrecipe.spec import ops
from onnxrecipe.spec.facts import Fact
from onnxrecipe.spec.kinds import is_tensor
from onnxrecipe.transforms import annotating, interface
from onnxrecipe.transforms.builder import Builder


@dataclass(slots=True)
class Proposal:
    rule: Rule
    match: Match
    builder: Builder
    replacement: Replacement


def propose(
    model: Model, rule: Rule, found: Found, graph: ir.Graph, gone: Container[ir.Node] = ()
) -> Proposal | Miss | Error:
    """An error is returned, not raised, if all conditions held and yet the replacement is undecided.

    `gone` are nodes that an earlier proposal would remove, so what they read does not count as used.
    """
    match = found.match
    if shared := obstacles.outside_use(rule, match, gone):
        return found.miss(rule.query, *shared)
    builder = Builder(model, graph)
    if model.ir.functions:
        builder.overloads = {ops.key_of(node): node.overload for node in reversed(match.nodes)}
    with builder.discarded_on_error():
        takeover = _build(rule, found, builder)
    if isinstance(takeover, Error):
        builder.discard()
        return takeover
    in_place = obstacles.fits_in_place(rule, match, builder, takeover)
    reason = obstacles.no_change(builder, takeover)
    if reason := reason or (None if in_place else obstacles.cycle(match, builder, takeover)):
        builder.discard()
        return found.miss(rule.query, rule.place, reason)
    # What depends on a new input has nothing to be compared with.
    effect = ChangedInterface(subject=rule.effect.subject) if builder.new_inputs else rule.effect
    nodes = list(dict.fromkeys(match.nodes))
    replacement = Replacement(nodes, builder, takeover, effect, context=found.env.consulted or ())
    return Proposal(rule, match, builder, replacement)


def _build(rule: Rule, found: Found, builder: Builder) -> Takeover | Error:
    """Run `let` and `replace`. Returns the new tensor for each old one, or why the match has to be skipped."""
    try:
        evaluation.run_let(rule.query.let, found.env)
    except (UndecidedError, AbsentError) as error:  # as in a guard, which may have been the first to need it
        return error
    found.env.builder = builder
    try:
        evaluation.run(rule.replace, found.env)
        takeover = builder.with_copies(_pairs(rule, found, builder))
    except UndecidedError as error:
        return error
    builder.keep_only(list(takeover.values()))
    return takeover


def _pairs(rule: Rule, found: Found, builder: Builder) -> Takeover:
    pairs = {}
    for result, variable in rule.taken_over.items():
        olds, news = found.match.bindings[result], found.env.value_of(variable)
        wanted = f"{len(olds)} tensors" if isinstance(olds, list) else "a tensor"
        if not isinstance(olds, list):
            olds, news = [olds], [news]
        if not isinstance(news, list) or len(olds) != len(news) or any(new is None for new in news):
            raise FitError(f"`replace` has to give {result.name} {wanted}")
        for old, new in zip(olds, news, strict=True):
            if is_tensor(old):
                pairs[old] = builder.tensor(new, None if is_tensor(new) else shapes.fact(builder.model, old).dtype)
    return pairs


def opaque_results(model: Model, replacement: Replacement) -> Iterator[tuple[ir.Value, Fact]]:
    """Inference can say nothing of an op that it does not know, so its result is taken to be like the old one."""
    for old, new in replacement.takeover.items():
        node = new.producer()
        if node is not None and node.graph is None and not model.has_schema(node):
            declaration = model.declaration_of(node)
            if declaration is None or declaration.body is None:
                was = shapes.fact(model, old)
                stated = shapes.fact(model, new) if declaration and declaration.facts else was
                if stated.contradicts(was) and isinstance(replacement.effect, KeptResults):
                    raise FitError(f'{node.op_type} is declared to give {stated}, and "{old.name}" is {was}')
                yield new, stated.filled_from(was)


def make(model: Model, proposal: Proposal) -> None:
    rule, match, builder, replacement = proposal.rule, proposal.match, proposal.builder, proposal.replacement
    for value, fact in opaque_results(model, replacement):
        editor.annotate(model, value, fact)
    nodes, takeover = replacement.fragment.nodes, replacement.takeover
    namesake, anchor = (_producer(match, symbol) for symbol in (rule.keep_name, rule.keep_place))
    label = walk.label(namesake) if namesake else ""
    heir = next((node for new in takeover.values() if (node := new.producer()) in nodes), None)
    interface.add_new_inputs(builder, list(takeover.values()))
    editor.replace(model, replacement, anchor)
    annotating.declared_outputs(model, nodes)

    # A new node takes the name of a removed one: the one that `keep` names, or else one of its op.
    gone = {node.op_type: node for node in match.nodes if node.graph is None and node is not namesake}
    for node in reversed(nodes):
        old = namesake if node is heir and namesake and namesake.graph is None else gone.pop(node.op_type, None)
        if old:
            editor.inherit(model, node, old, documentation=old.op_type == node.op_type)
    if heir and namesake:
        editor.set_label(model, heir, label)
        output = namesake.outputs[0]
        if namesake.graph is None and not heir.outputs[0].is_graph_output() and output not in takeover:
            editor.rename(model, {heir.outputs[0]: str(output.name)})
    interface.add_new_outputs(builder)


def _producer(match: Match, symbol: Symbol | None) -> ir.Node | None:
    return tensors_in(match.bindings[symbol])[0].producer() if symbol else None
