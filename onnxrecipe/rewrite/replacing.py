"""Builds the replacement for one match, and has the editor make it. In between, it can still be discarded."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

import onnx_ir as ir
from msgspec import Struct

from onnxrecipe.analysis import shapes
from onnxrecipe.errors import Error, FitError, UndecidedError
from onnxrecipe.graph import editor, walk
from onnxrecipe.graph.effects import ChangedInterface, KeptResults
from onnxrecipe.graph.fragment import Replacement, Takeover
from onnxrecipe.graph.model import Model
from onnxrecipe.lang import evaluation
from onnxrecipe.lang.env import AbsentError
from onnxrecipe.lang.tree import Symbol
from onnxrecipe.lang.values import Value
from onnxrecipe.rewrite import obstacles
from onnxrecipe.rewrite.binding import tensors_in
from onnxrecipe.rewrite.matcher import Match, Miss
from onnxrecipe.rewrite.rule import Found, Rule
from onnxrecipe.spec import ops
from onnxrecipe.spec.facts import Fact
from onnxrecipe.spec.kinds import is_tensor
from onnxrecipe.transforms import annotating, interface
from onnxrecipe.transforms.builder import Builder


class Proposal(Struct):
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
    try:
        takeover = _build(rule, found, builder)
    except BaseException:  # as `discarded_on_error` does, which would add to the cost of each match
        builder.discard()
        raise
    if isinstance(takeover, Error):
        builder.discard()
        return takeover
    in_place = obstacles.fits_in_place(rule, match, builder, takeover)
    reason = obstacles.no_change(builder, takeover)
    if reason := reason or (None if in_place or not takeover else obstacles.cycle(match, builder, takeover)):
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
        if rule.query.let.lines:
            evaluation.run_let(rule.query.let, found.env)
    except (UndecidedError, AbsentError) as error:  # as in a guard, which may have been the first to need it
        return error
    found.env.builder = builder
    try:
        evaluation.run(rule.replace, found.env)
        takeover = builder.with_copies(_pairs(rule, found, builder))
    except UndecidedError as error:
        return error
    builder.keep_only([*takeover.values(), *builder.new_outputs.values()])
    return takeover


def _pairs(rule: Rule, found: Found, builder: Builder) -> Takeover:
    pairs = {}
    for result, variable in rule.taken_over.items():
        olds, news = found.match.bindings[result], found.env.value_of(variable)
        if not isinstance(olds, list):
            if news is None:
                raise FitError(f"`replace` has to give {result.name} a tensor")
            given: Iterable[tuple[Value, Value]] = [(olds, news)]
        elif isinstance(news, list) and len(olds) == len(news) and all(new is not None for new in news):
            given = zip(olds, news, strict=True)
        else:
            raise FitError(f"`replace` has to give {result.name} {len(olds)} tensors")
        for old, new in given:
            if is_tensor(old):
                pairs[old] = new if is_tensor(new) else builder.tensor(new, shapes.fact(builder.model, old).dtype)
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
    namesake = _namesake(match, rule.keep_name, replacement) if rule.keep_name else None
    anchor = _producer(match, rule.keep_place) if rule.keep_place else None
    if builder.new_inputs:
        interface.add_new_inputs(builder, replacement.takeover.values())
    if replacement.takeover:
        editor.replace(model, replacement, anchor)
    else:  # it only adds outputs
        editor.insert(model, builder, replacement.stem, match.nodes[0])
    annotating.declared_outputs(model, builder.nodes)
    _pass_on_names(model, match, replacement, namesake)
    if builder.new_outputs:
        interface.add_new_outputs(builder)


class _Namesake(NamedTuple):
    """The node that `keep` names, and the new one that is to be called as it was."""

    node: ir.Node
    label: str
    heir: ir.Node | None


def _namesake(match: Match, symbol: Symbol, replacement: Replacement) -> _Namesake | None:
    makers = (new.producer() for new in replacement.takeover.values())
    heir = next((node for node in makers if node in replacement.fragment.nodes), None)
    node = _producer(match, symbol)
    return _Namesake(node, walk.label(node), heir) if node else None


def _pass_on_names(model: Model, match: Match, replacement: Replacement, namesake: _Namesake | None) -> None:
    """A new node takes the name of a removed one: the one that `keep` names, or else one of its op."""
    kept, label, heir = namesake or (None, "", None)
    gone = {node.op_type: node for node in match.nodes if node.graph is None and node is not kept}
    for node in reversed(replacement.fragment.nodes):
        old = kept if node is heir and kept and kept.graph is None else gone.pop(node.op_type, None)
        if old:
            editor.inherit(model, node, old, documentation=old.op_type == node.op_type)
    if kept and heir:
        editor.set_label(model, heir, label)
        output = kept.outputs[0]
        if kept.graph is None and not heir.outputs[0].is_graph_output() and output not in replacement.takeover:
            editor.rename(model, {heir.outputs[0]: str(output.name)})


def _producer(match: Match, symbol: Symbol) -> ir.Node | None:
    return tensors_in(match.bindings[symbol])[0].producer()
