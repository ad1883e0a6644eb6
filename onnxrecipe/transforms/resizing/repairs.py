"""Gives the inputs their new shapes, and carries out the plan that goes with them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

import onnx_ir as ir

from onnxrecipe import remedies
from onnxrecipe.analysis import constants, control_flow, shapes
from onnxrecipe.errors import FitError, count, some
from onnxrecipe.graph import editor, serialization, value_info, walk
from onnxrecipe.graph.effects import ChangedSizes, Doubt, Effect, KeptResults
from onnxrecipe.graph.fragment import Basis
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import classes, dims, facts
from onnxrecipe.spec.dims import Dim, Shape
from onnxrecipe.transforms import annotating, inlining
from onnxrecipe.transforms.resizing import doubts, multiples, sample_indices, trace
from onnxrecipe.transforms.resizing.planning import Guess, RepairPlan
from onnxrecipe.transforms.resizing.repairer import Repairer
from onnxrecipe.transforms.resizing.request import Request

_FIRST_WITH_UNEQUAL_BRANCHES = 11
_EXPECT = "What the source gives at the new size settles it, as --expect"
NOMINAL = (
    "If the model is dynamic in name only, pin it to the size that it was exported at first; "
    "a second `shapes` step then repairs it."
)


def resize(model: Model, request: Request, leave: Collection[str] = ()) -> Effect:
    """The effect has a note for each repair. Nodes named in `leave` get none."""
    new = request.new_shapes(model)
    if not new:
        return KeptResults()
    batch_axes = request.changed_batch(model, new)
    only_pinned = all(old == dim or dims.is_symbolic(old) for old, dim in _dim_pairs(model, new))
    old_shapes = {str(value.name): shapes.fact(model, value).shape or () for value in new}
    notes = []
    if not only_pinned and model.ir.functions and _functions_hold_sizes(model, request, leave):
        notes.append(f"{count(len(model.ir.functions), 'local function')}, which held old sizes, by inlining them")
        inlining.inline(model, None)
    faulty = {node for node in model.graph if shapes.outcome(model, node).conflict}
    doomed = _conflicts_in_branches(model) if not only_pinned else {}
    had = {node: shapes.inputs_of(model, node) for node in model.graph}
    if not only_pinned:
        annotating.forget_trusted_sizes(model)
    plan = trace.plan(model, new, leave, request)
    if released := sample_indices.release(model, plan, leave):
        plan = trace.plan(model, new, leave, request)
    limits = list(multiples.restrictions(plan, leave))
    guesses = doubts.find(model, plan, leave, request.window)
    doubted = _grouped([*guesses, *((node, guess) for node, _, guess in limits if guess)], plan)
    remarks = [f"{text}, as node {walk.title(node)} needs" for node, text, guess in limits if not guess]
    for pair in plan.variables.tied.items():
        name, formula = (dims.plain(plan.variables.becomes(dim)) for dim in pair)
        if name != formula:
            remarks.append(f"{name} has to be {formula}")
    notes += [*released, *Repairer(model, plan).repair()]
    override(model, new)
    notes += _take_lone_branches(model)
    editor.sort(model)
    annotating.refresh(model, resized=not only_pinned)
    for node in model.graph:
        if node not in faulty and (conflict := shapes.outcome(model, node).conflict):
            raise FitError(
                f"the new input shape does not fit node {walk.title(node)} ({node.op_type})",
                details=[
                    f"it had {_shown(had.get(node, ()))}, and would get {_shown(shapes.inputs_of(model, node))}",
                    conflict,
                ],
                hint=NOMINAL if node.op_type == "Reshape" and only_pinned else trace.ANOTHER_SIZE,
            )
    for node, conflict in _conflicts_in_branches(model).items() if not only_pinned else ():
        if node not in doomed:
            raise FitError(
                f"the new input shape does not fit node {walk.title_with_op(node)}, in a branch of an If",
                details=[f"it would get {_shown(shapes.inputs_of(model, node))}", conflict],
                hint=trace.ANOTHER_SIZE,
            )
    return ChangedSizes(
        notes=notes,
        remarks=remarks,
        doubts=doubted,
        only_pinned=only_pinned,
        batch_axes=batch_axes,
        old_shapes=old_shapes,
    )


def _functions_hold_sizes(model: Model, request: Request, leave: Collection[str]) -> bool:
    """Each call of a function may need other repairs. So a copy is inlined, to see whether any does."""

    def work(each: Model) -> int | None:
        try:
            plan = trace.plan(each, request.new_shapes(each), leave, request)
        except FitError:
            return None
        return len(plan.new_attributes) + len(plan.resized) + len(doubts.find(each, plan, leave, request.window))

    inlined = serialization.reopen(model, serialization.skeleton(model))
    inlining.inline(inlined, None)
    return work(inlined) != work(model)


def _grouped(guesses: Sequence[tuple[ir.Node, Guess]], plan: RepairPlan) -> list[Doubt]:
    """One for all nodes of which the same is guessed."""
    nodes: dict[Guess, dict[str, None]] = {}
    for node, guess in guesses:
        nodes.setdefault(guess, {})[walk.title(node)] = None
    is_fixed = not any(map(dims.is_symbolic, plan.variables.new.values()))
    found = []
    for guess, titles in nodes.items():
        ways = [guess.remedy] if guess.remedy else []
        if guess.can_leave:
            ways.append(f"If the node is right as it is, say {remedies.listing('leave', list(titles))}")
        is_testable = guess.is_testable and (is_fixed or not ways)
        if is_testable:
            ways.append(_EXPECT)
        found.append(Doubt(some(list(titles), 8), guess.text, ". ".join(ways), is_testable))
    return found


def override(model: Model, new: Mapping[ir.Value, Shape]) -> None:
    """Declare the new shapes, and repair nothing."""
    pairs = {(dims.plain(old), dims.plain(dim)) for old, dim in _dim_pairs(model, new)}
    olds = [old for old, _ in pairs]
    named = {dims.parse(old): dims.parse(dim) for old, dim in pairs if isinstance(old, str) and olds.count(old) == 1}
    for value, shape in new.items():
        editor.annotate(model, value, value_info.declared(value)._replace(shape=shape))
    annotated = [value for node in model.nodes() for value in node.outputs if value.shape is not None] if named else []
    selected = _behind_selections(model) if annotated else set()
    unknown = {old: dim if dims.is_symbolic(dim) else dims.unknown() for old, dim in named.items()}
    for value in annotated:
        if isinstance(value.type, ir.TensorType):
            editor.annotate(
                model, value, value_info.declared(value).substitute(unknown if value in selected else named)
            )


def _behind_selections(model: Model) -> set[ir.Value]:
    """The tensors whose sizes may follow from how many values an op has picked.

    There, the name of a dim is only a label: detectors' exports call the number of boxes `batch`. A runtime would take
    a number in its place at its word.
    """
    found = [value for node in model.nodes_of([("", op) for op in classes.SELECTING]) for value in node.outputs]
    seen = set(found)
    for value in found:  # grows
        owner = model.owners.get(walk.home(value)) if value.is_graph_output() else None
        later = {each for node in (*value.consumers(), *filter(None, [owner])) for each in node.outputs} - seen
        seen |= later
        found += later
    return seen


def _take_lone_branches(model: Model) -> Iterator[str]:
    """Before opset 11, both branches of an If have to give the same shapes, even if one can no longer be taken."""
    for node in model.nodes_of([("", "If")]) if (model.opset() or 0) < _FIRST_WITH_UNEQUAL_BRANCHES else ():
        if node.graph is None:
            continue
        first, second = ([shapes.fact(model, value) for value in body.outputs] for body in walk.bodies(node))
        branch, *others = control_flow.possible_bodies(node, shapes.inputs_of(model, node))
        if not others and any(map(facts.Fact.contradicts, first, second)):
            yield f"{walk.title(node)}: the branch that is taken at this size replaces the If"
            editor.inline_branch(model, node, branch, KeptResults(), Basis.INFERENCE)


def _conflicts_in_branches(model: Model) -> dict[ir.Node, str]:
    """The nodes that cannot run, in the branches that the values of the inputs can lead to."""
    ifs = model.nodes_of([("", "If")])
    data = constants.depending_on_values(model) if ifs else set()
    reachable = {model.graph}
    found: dict[ir.Node, str] = {}
    for graph, owner in model.owners.items():  # the outer ones come first
        inputs = shapes.inputs_of(model, owner)
        is_decided = owner.op_type != "If" or owner.inputs[0] in data or (inputs[0] and inputs[0].is_concrete)
        if owner.graph in reachable and is_decided and graph in control_flow.possible_bodies(owner, inputs):
            reachable.add(graph)
            found |= {node: conflict for node in graph if ifs and (conflict := shapes.outcome(model, node).conflict)}
    return found


def _dim_pairs(model: Model, new: Mapping[ir.Value, Shape]) -> set[tuple[Dim, Dim]]:
    """Each dim of the changing inputs, before and after."""
    olds = {value: shapes.fact(model, value).shape or () for value in new}
    return {pair for value, shape in new.items() for pair in zip(olds[value], shape, strict=False)}


def _shown(inputs: Sequence[facts.Fact | None]) -> str:
    return " and ".join(dims.show(fact.shape) for fact in inputs if fact is not None)
