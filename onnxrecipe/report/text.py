"""What each command prints."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from onnxrecipe.errors import Place, count, limited, some
from onnxrecipe.recipe.plan import Entry, Recipe
from onnxrecipe.report.applied import step_outcome, step_title
from onnxrecipe.report.terminal import COLOURS, say, table

if TYPE_CHECKING:  # so that one command does not import all the others
    from onnxrecipe.commands import inspecting
    from onnxrecipe.commands.diffing import Diff
    from onnxrecipe.commands.examining import Examination
    from onnxrecipe.commands.probing import Probe
    from onnxrecipe.commands.session import Session
    from onnxrecipe.commands.testing import Verdict
    from onnxrecipe.commands.verifying import Compared, Comparison
    from onnxrecipe.lowering.report import FitReport


def explained(session: Session, most: int) -> None:
    for key, step in session.results.items():
        if not isinstance(key, Entry):  # a rule that a lowering used; the groups name those
            continue
        log = session.logs.get(key)
        outcome = (
            log.fit_report.summary if log and log.fit_report and not step.notes else step_outcome(step)
        )  # if refused
        say(f"{step.place}: {step_title(step)}: {outcome}", "bold")
        for note in (*step.interface, *step.notes):
            say(f"  {note}")
        if log and log.fit_report:
            _accounted(log.fit_report)
        for member in log.several.members if log and log.several else ():
            fits = {None: "", True: ", can be made to fit", False: ", does not fit"}[member.fits]
            ops = some(list(member.model.op_counts()))
            say(f"  {member.name}.onnx: {count(member.model.node_count(), 'node')}{fits}: {ops}")
        attempts = log.attempts if log else None
        if attempts is None:
            continue
        for line in limited([f"matched {nodes}" for nodes in attempts.matched], most):
            say(f"  {line}", "green")
        groups: dict[tuple[float, Place], list[str]] = {}  # misses that stopped at the same point of the rule
        for node, miss in sorted(attempts.misses.items(), key=lambda item: -item[1].progress):
            groups.setdefault((miss.progress, miss.place), []).append(node)
        for (_, place), nodes in list(groups.items())[:most]:
            say(f"  missed {some(nodes, 3)}", "yellow")
            for reason in list(dict.fromkeys(attempts.misses[node].reason for node in nodes))[:3]:
                say(f"    {place}: {reason}")
            for use in place.uses:
                say(f"      {use}")
        if not attempts.matched and not attempts.misses:
            say(f"  the model has no {attempts.last_ops}, which the pattern ends in")


def _accounted(fit_report: FitReport) -> None:
    for group in fit_report.found:
        say(f"  {group.heading}", "yellow")
        say(f"    {group.cause}")
        say(f"    {group.outcome}", "green" if group.is_lowered else "red")


def _type(tensor: inspecting.Tensor) -> str:
    shape = tensor.shape
    dims = "[...]" if shape is None else f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"
    return f"{tensor.dtype or '?'}{'' if '(' in str(tensor.dtype) else dims}"


def _node_row(node: inspecting.Node) -> Sequence[str]:
    name = node.name or next((str(tensor.name) for tensor in node.outputs), "")
    inputs, outputs = (", ".join(map(_type, side)) for side in (node.inputs, node.outputs))
    return name, node.op, outputs, inputs and f"from {inputs}"


def inspected(found: inspecting.Inspection) -> None:
    say(
        (
            f"{found.file}: {found.bytes:,} bytes, {count(found.node_count, 'node')}, "
            f"{count(found.parameters, 'parameter')}"
        ),
        "bold",
    )
    opsets = ", ".join(f"{domain} {version}" for domain, version in found.opsets.items())
    say(f"  IR {found.ir_version}; opsets {opsets}" + (f"; made by {found.producer}" if found.producer else ""))
    if found.recipes:
        say(f"  recipes applied: {', '.join(found.recipes)}")
    sections: dict[str, list[Sequence[str]]] = {
        "inputs": [(str(tensor.name), _type(tensor)) for tensor in found.inputs],
        "outputs": [(str(tensor.name), _type(tensor)) for tensor in found.outputs],
        "ops": [(op, f"{number:,}") for op, number in found.ops.items()],
        "nodes": [_node_row(node) for node in found.nodes or ()],
        "repairs": [(note,) for note in found.repairs],
    }
    for title, rows in sections.items():
        if rows:
            say(title, "bold")
            for line in table(rows):
                say(line)
    for index, line in enumerate(found.refusal):
        say(line if index else f"a `shapes` step would refuse this: {line}", None if index else "red")
    for problem in found.problems:
        what = "shapes contradict each other" if problem.kind == "contradiction" else "inference stops"
        say(f"{what} at node {problem.node} ({problem.op}): {problem.reason}", "yellow")
        say(f"  its inputs: {problem.inputs}")


def tested(verdict: Verdict) -> None:
    say(
        f"  {'FAILED' if verdict.failures else 'ok'}  {verdict.name}"
        + (f" ({verdict.place})" if verdict.failures else ""),
        "red" if verdict.failures else None,
    )
    for line in verdict.failures or verdict.unchecked:
        say(f"      {line}", None if verdict.failures else "yellow")


def listed(catalogue: Mapping[str, Mapping[str, str]]) -> None:
    for problem, summaries in catalogue.items():
        say(problem, "bold")
        for line in table(list(summaries.items())):
            say(line)


def described(recipe: Recipe) -> None:
    say(recipe.name, "bold")
    for line in recipe.description.splitlines():
        say(f"  {line}")
    say("parameters" if recipe.params else "no parameters", "bold")
    rows = [
        (name, " | ".join(map(str, param.choices)) or param.type, param.shown_default, param.help)
        for name, param in recipe.params.items()
    ]
    for line in table(rows):
        say(line)
    if recipe.definitions:
        say("definitions", "bold")
        for line in table([(each.heading, each.summary) for each in recipe.definitions.values()]):
            say(line)
    say(f"file: {recipe.path}")


def differences(found: Diff, most: int) -> None:
    for edit in found.edits[:most]:
        say(f"{count(len(edit.nodes), 'edit')}, at {some(edit.nodes, 3)}", "bold")
        for key, code, colour in (("match", edit.match, "red"), ("replace", edit.replace, "green")):
            lines = code.split("\n")
            for line in [f"{key}: {code}"] if len(lines) == 1 else [f"{key}: |", *(f"  {each}" for each in lines)]:
                say(f"  {line}", colour)
    if len(found.edits) > most:
        say(f"and {count(len(found.edits) - most, 'more kind')} of edit", "bold")
    for title, group in itertools.groupby(found._others, lambda line: line.section):
        others = list(group)
        say(f"{title} ({len(others):,})", "bold")
        for other in others[:most]:
            say(f"  {other.sign} {other.text}", {"-": "red", "+": "green"}.get(other.sign))
        if len(others) > most:
            say(f"  and {len(others) - most:,} more")
    say("the models have the same structure and weights" if found.same else "the models differ")


def _layer_row(layer: Compared) -> Sequence[str]:
    if layer.cosine is None or layer.decibels is None:
        return layer.name, layer.node, "0" if layer.same else layer.text, "", ""
    return layer.name, layer.node, f"{layer.largest:.3g}", f"{layer.cosine:.6f}", f"{layer.decibels:.1f}"


def compared(comparison: Comparison) -> None:
    for line in comparison.inputs:
        say(f"inputs, {line}")
    if comparison.layers is not None:
        header = ("tensor", "node", "largest error", "cosine", "SNR (dB)")
        lines = table([header, *map(_layer_row, comparison.layers)])
        for line, layer in zip(lines, [None, *comparison.layers], strict=True):
            say(line, "bold" if layer is None else None if layer.same else "red")
    rows = [(name, "same" if each.same else "DIFFERS", each.text) for name, each in comparison.outputs.items()]
    for line, each in zip(table(rows), comparison.outputs.values(), strict=True):
        say(line, "green" if each.same else "red")
    for note in comparison.notes:
        say(f"note: {note}", "yellow")
    if comparison.divergence:
        say(f"the first tensor that differs is {comparison.divergence}")
    say("the results are the same" if comparison.same else "the results differ")


def examined(found: Examination) -> None:
    if found.check:
        say(found.check.line, COLOURS[found.check.evidence])
    for fault in found.faults:
        say(fault.title, "red")
        for line in fault.lines:
            say(f"  {line}")
        if fault.files:
            say(f"  wrote {', '.join(map(str, fault.files))}")
    for warning in found.warnings:
        say(f"warning: {warning}", "yellow")
    say(f"{count(len(found.faults), 'fault') if found.faults else 'no fault'} found, in {count(found.calls, 'call')}")


def probed(found: Probe, models: Sequence[str]) -> None:
    for model in models:
        say(
            f"{model}: {'not mended' if model in found.left else found.checks[model]}",
            "red" if model in found.left else "green",
        )
        for line in found.left.get(model, ()):
            say(f"  {line}")
    for warning in found.warnings:
        say(f"warning: {warning}", "yellow")
    say(f"wrote {found.output}, with {count(found.limits, 'limit')}, after {count(found.calls, 'call')}")
