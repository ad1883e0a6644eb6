"""Runs a recipe's steps and every check: on the model, and then on each that its last step makes of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import onnx
import onnx_ir as ir
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe.analysis import quantization
from onnxrecipe.checks import chains, pairs, validity
from onnxrecipe.checks.pairs import Pair
from onnxrecipe.checks.tolerance import widest
from onnxrecipe.checks.verifier import Verifier
from onnxrecipe.commands import records
from onnxrecipe.commands.session import Session
from onnxrecipe.errors import Error, InputError, at, count, some
from onnxrecipe.graph import editor, history, walk
from onnxrecipe.graph.model import Model
from onnxrecipe.inputs import user_data
from onnxrecipe.inputs.user_data import UserData
from onnxrecipe.recipe.plan import Entry, Member, Recipe
from onnxrecipe.spec import ops

_QUANTIZED = (
    "the model is quantized, so QuantizeLinear and DequantizeLinear may stand between the nodes of a pattern. "
    "Most recipes are for the float model: quantize afterwards"
)


class Edited(Struct):
    session: Session
    name: str = ""  # among several; as in `prefill`, `0` or `prefill.0`
    fits: bool | None = None
    warnings: list[str] = []
    faults: list[str] = []  # that the input had
    members: list[Edited] = []
    is_split: bool = False  # its members are its parts

    def with_members(self) -> Iterator[Edited]:
        yield self
        for member in self.members:
            yield from member.with_members()

    def wholes(self) -> list[Edited]:
        """The variants, each before any split. Without variants, itself."""
        if self.is_split or not self.members:
            return [self]
        return [whole for member in self.members for whole in member.wholes()]

    @property
    def products(self) -> dict[str, Edited]:
        """Those that are written."""
        return {each.name: each for each in self.with_members() if not each.members}

    @property
    def models(self) -> dict[str, Model]:
        return {name: each.session.model for name, each in self.products.items()}


def edit(recipe: Recipe, session: Session) -> Edited:
    model, edited = session.model, Edited(session, warnings=list(recipe.warnings))
    again, is_quantized = records.is_in(model, records.of(recipe, ())), quantization.has_quantized_activations(model)
    _run(edited, recipe.entries)
    if (opset := model.opset() or 0) > ops.latest_opset():
        edited.warnings.append(
            f"the model has opset {opset}, and onnx {onnx.__version__} knows only up to {ops.latest_opset()}, so its "
            "ops were read as they were then. Upgrade onnx, if you can"
        )
    if not session.changed and any(log.fit_report and not log.fit_report.found for log in session.logs.values()):
        edited.warnings.append("the recipe changed nothing: the model fits the target as it is")
    elif not session.changed:
        why = ": it was already applied" if again else "; `onnxrecipe explain` shows why"
        edited.warnings.append(f"the recipe changed nothing{why}")
        edited.warnings += [_QUANTIZED] if is_quantized and not again else []
    elif again:
        edited.warnings.append("the recipe was already applied to this model, and has changed it again")
    _conclude(edited, recipe, [], is_recorded=again and not session.changed)
    options, verifiers = session.verifier.options, [each.session.verifier for each in edited.with_members()]
    _require_expected(edited, options.data)
    is_unused = session.changed and not any(verifier.has_used_inputs for verifier in verifiers)
    if is_unused and options.data.inputs and not options.data.lends_inputs:
        why = "--verify is off" if options.mode == "off" else "--expect gives results to hold it against"
        edited.warnings.append(f"nothing was compared on your inputs; {why}")
    return edited


def _run(edited: Edited, entries: Sequence[Entry]) -> None:
    session, model = edited.session, edited.session.model
    never_used = editor.unused_domains(model)
    float_layers = quantization.float_layers(model) if quantization.has_quantized_activations(model) else None
    session.run(entries)
    editor.drop_imports(model, editor.unused_domains(model) - never_used)
    edited.warnings += session.warnings
    if float_layers and quantization.has_quantized_activations(model):
        edited.warnings += _fallback_warnings(quantization.fallen_back(float_layers, quantization.float_layers(model)))


def _conclude(edited: Edited, recipe: Recipe, earlier: Sequence[Session], is_recorded: bool = False) -> None:
    """`earlier` are the sessions that have led to a member."""
    session, model, sessions = edited.session, edited.session.model, [*earlier, edited.session]
    record = records.of(recipe, {name for each in sessions for name in each.used})
    record |= {history.MEMBER: edited.name} if edited.name else {}
    old_records = history.entries(model)
    if not is_recorded:
        history.set_entries(model, [*old_records, record])
    with at(session.last_change):
        inherited = validity.check(model)
        session.verifier.finish()
    checks = (check for each in sessions for check in each.verifier.checks)
    if doubts := [f"{check.subject}: {check.guess}" for check in checks if check.guess]:
        history.set_entries(model, [*old_records, record | {"doubts": doubts}])
    edited.faults += [f"the input has a fault, which the result keeps: {fault}" for fault in inherited if not earlier]
    for entry, log in session.logs.items():
        if several := log.several:
            edited.is_split = several.are_parts
            edited.members = [_member(edited, entry, each, recipe, sessions) for each in several.members]
            if edited.is_split:
                _check_chain(edited, entry)


def _member(whole: Edited, entry: Entry, member: Member, recipe: Recipe, earlier: Sequence[Session]) -> Edited:
    outer, name = whole.session.verifier, ".".join(filter(None, [whole.name, member.name]))
    options = replace(outer.options, policy=outer.sections[entry].policy, data=UserData())
    verifier = Verifier(member.model, outer.worker, options)
    verifier.users = [] if whole.is_split else outer.users
    edited = Edited(Session(member.model, verifier, on_step=whole.session.on_step), name, member.fits)
    try:
        with at(entry.place):
            _run(edited, member.entries)
            _conclude(edited, recipe, earlier)
    except Error as error:
        error.details.append(f"in {'part' if whole.is_split else 'variant'} {member.name}")
        raise
    return edited


def _check_chain(whole: Edited, entry: Entry) -> None:
    verifier, parts = whole.session.verifier, [each.session.verifier for each in whole.members]
    if verifier.options.mode == "off":
        return
    stated = widest(each.stated for each in parts)
    check = partial(chains.require_same, parts=[each.subject("a part") for each in parts], stated=stated)
    subject, section = verifier.subject("the whole model"), verifier.sections[entry]
    with at(entry.place), pairs.checking("the parts"):
        section.add("the parts, chained", pairs.attempt(check, Pair(subject, subject, users=verifier.users)))
    section.require_all()


def _require_expected(edited: Edited, data: UserData) -> None:
    """Each set of `--expect` is for every variant that takes its inputs. Parts have been held against their whole."""
    if not data.expected:
        return
    verifiers = [each.session.verifier for each in edited.wholes()]
    refusals = Counter[str]()
    for verifier in verifiers:
        subject = verifier.subject()
        for each in data.expectations(list(subject.inputs), list(subject.outputs)):
            try:
                user_data.case_of(each, subject.inputs)
            except InputError:
                refusals[each.title] += 1
                if refusals[each.title] == len(verifiers):
                    raise
            else:
                verifier.require_expected(each, edited.session.verifier.stated)


def _fallback_warnings(layers: Sequence[ir.Node]) -> Iterator[str]:
    if layers:
        yield (
            f"the model is quantized, and {count(len(layers), 'layer')} will now run in floats, for want of a "
            f"DequantizeLinear before or a QuantizeLinear behind: {some([walk.title(node) for node in layers], 3)}. "
            "If that is not meant, apply the recipe to the float model, and quantize afterwards"
        )
