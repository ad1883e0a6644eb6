"""`test` and `check`: a recipe's own tests."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from msgspec import Struct
from msgspec.structs import replace

from onnxrecipe import limits
from onnxrecipe.analysis import shapes
from onnxrecipe.checks.report import Policy
from onnxrecipe.checks.tolerance import MODEL, Tolerance, compare
from onnxrecipe.checks.verifier import Options, Verifier
from onnxrecipe.commands import applying, editing, results
from onnxrecipe.commands.session import Session
from onnxrecipe.errors import Error, FitError, InputError, Mistakes, Place, at, gist, guarded, one_of
from onnxrecipe.execution.engines import MISSING, RunError, run_all
from onnxrecipe.execution.process import Worker
from onnxrecipe.files import protos
from onnxrecipe.graph import serialization
from onnxrecipe.inputs import array_files
from onnxrecipe.lang import blocks, guards
from onnxrecipe.lang.env import Budget, Env
from onnxrecipe.lang.evaluation import evaluate
from onnxrecipe.lang.scope import Scope
from onnxrecipe.lang.tree import Guard, Symbol
from onnxrecipe.recipe import loader, parts, repositories
from onnxrecipe.recipe.document import Item, Json
from onnxrecipe.recipe.plan import Entry, Part, Recipe
from onnxrecipe.spec import dims, dtypes, literals, ops, opsets

_DEFAULT_OPSET = 17
_DOCUMENT, _RANDOM = Symbol("document"), Symbol("random")


class Case(Struct, frozen=True):
    reference: str  # its recipe, as the user has named it
    name: str
    item: Item
    recipe: Recipe  # loaded with the test's parameters
    model: Path | onnx.ModelProto
    where: tuple[Guard, ...]


@dataclass
class Verdict:
    recipe: str
    name: str
    place: Place | None
    failures: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class TestRun:
    """What `test` found. It counts as true if there were tests, and all passed."""

    __test__ = False  # for pytest

    tests: Sequence[Verdict]

    @property
    def passed(self) -> bool:
        return bool(self.tests) and not any(verdict.failures for verdict in self.tests)

    def __bool__(self) -> bool:
        return self.passed


def cases(reference: loader.Reference) -> list[Case]:
    """Load a recipe and its tests, which finds every mistake that needs no model."""
    recipe, mistakes, found = applying.load_recipe(reference, None), Mistakes(), []
    title = reference if isinstance(reference, str) else recipe.name
    for number, item in enumerate(recipe.tests, 1):
        with mistakes.catch(), at(item.place):
            values = loader.written_in(recipe.path.parent, item.entries("with"))
            needs_values = values or any(param.default is None for param in recipe.params.values())
            loaded = applying.load_recipe(reference, values) if needs_values else recipe
            where = parts.guards(
                item.listed("expect") and item["expect"].listed("where"),
                loaded.scope.plus([_DOCUMENT]),
            )
            _check_op_names(item, loaded)
            if rule := item.get("rule"):
                loaded = _only_rule(loaded, rule)
            opset_items = item.listed("opset")
            for opset in [each.value for each in opset_items] or [_DEFAULT_OPSET]:
                name = (item.name("name") or item.name("rule") or f"test {number}") + (
                    f" (opset {opset})" if len(opset_items) > 1 else ""
                )
                found.append(Case(title, name, item, loaded, model_of(item, recipe.path.parent, opset), where))
    mistakes.raise_all()
    return found


def _only_rule(recipe: Recipe, rule: Item) -> Recipe:
    """A library of rules for targets cannot be tested as a whole, since they may undo each other."""

    def rules(members: Sequence[Part]) -> Iterator[Entry]:
        for entry in (each for each in members if isinstance(each, Entry)):
            yield from [entry] if entry.rule else rules(entry.parts)

    entries = list(rules(recipe.entries))
    chosen = [entry for entry in entries if entry.rule == rule.text]
    if not chosen:
        raise rule.error(
            f'the recipe has no rule "{rule.text}"', one_of(rule.text, (str(each.rule) for each in entries))
        )
    return replace(recipe, entries=chosen)


def _check_op_names(test: Item, recipe: Recipe) -> None:
    """A misspelt op is never found, so a test that expects none of it could not fail."""
    text = test["model"].text
    for name, count in test["expect"].entries("ops").items() if test.get("expect") else ():
        may_be_in_the_model = re.search(rf"\b{re.escape(name)}\b", text) if "=>" in text else count.value != 0
        if not may_be_in_the_model:
            recipe.scope.op(name, count.key_place or count.place)


def model_of(test: Item, folder: Path, opset: int | None = None) -> Path | onnx.ModelProto:
    item, opset = test["model"], opset or test.option("opset", _DEFAULT_OPSET)
    if "=>" not in item.text:
        return repositories.confined(folder, item.text.strip())
    header = (
        ""
        if item.text.lstrip().startswith("<")
        else f'<ir_version: {max(opsets.ir_version_for(opset), 4)}, opset_import: ["": {opset}]> '
    )
    if max(item.text.count(bracket) for bracket in "{(") > 2_000:  # onnx's parser recurses without a limit
        raise item.error("this model is too large to be written as text", "Give the path of a file.")
    try:
        proto = onnx.parser.parse_model(header + item.text)
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError) as error:
        message = error.args[0].decode(errors="replace") if error.args and isinstance(error.args[0], bytes) else error
        raise item.error(f"this is not a model in ONNX text: {gist(message).replace(header, '')}") from None
    if header:
        domains = {node.domain for node in proto.graph.node} - {""}
        proto.opset_import.extend(onnx.helper.make_opsetid(domain, 1) for domain in sorted(domains))
    _add_weights(test, proto)
    return proto


def _add_weights(test: Item, proto: onnx.ModelProto) -> None:
    """Turn the inputs that `weights` names into initializers."""
    wanted = test.entries("weights") or {
        each.text: Item.of("random", each.place) for each in test.listed("weights") if each.text
    }
    inputs = {info.name: info for info in proto.graph.input}
    generator, model = np.random.default_rng(0), serialization.load(proto)
    for name, item in wanted.items():
        if name not in inputs:
            raise item.error(f'the model has no input "{name}" to make a weight of', one_of(name, inputs))
        fact = shapes.fact(model, model.tensor(name))
        if fact.dtype is None or not fact.is_static or math.prod(fact.shape or ()) > limits.ARRAY_ELEMENTS // 10:
            raise item.error(f'the weight "{name}" needs a fixed shape of modest size, not {fact}')
        random = (
            generator.standard_normal(fact.shape)
            if fact.dtype.is_floating_point()
            else generator.integers(0, 4, fact.shape)
        )
        try:
            code = blocks.expression(item.source, Scope().plus([_RANDOM]))
            computed = evaluate(code, Env(model, {_RANDOM: np.asarray(random)}, Budget()))
            array = np.broadcast_to(literals.convert(literals.as_array(computed), fact.dtype), fact.shape or ())
        except (FitError, ValueError) as error:
            raise item.error(f'cannot make the weight "{name}": {getattr(error, "message", error)}') from None
        proto.graph.initializer.append(protos.from_array(array.copy(), name))
        proto.graph.input.remove(inputs[name])


def run(case: Case, worker: Worker) -> Verdict:
    verdict = Verdict(case.reference, case.name, case.item.place)
    expect = case.item.get("expect") or Item({}, case.item.place)
    refusal = expect.option("refused", False)
    imports = () if isinstance(case.model, Path) else case.model.opset_import
    if (opset := next((each.version for each in imports if not each.domain), 0)) > ops.latest_opset():
        verdict.unchecked.append(f"not checked: onnx {onnx.__version__} does not know opset {opset}")
        return verdict
    try:
        with guarded(case.name):
            model = serialization.load(case.model, case.recipe.ops)
            session = Session(model, Verifier(model, worker, Options("full", Policy(case.recipe.strict))))
            edited = editing.edit(case.recipe, session)
            if refusal is False:
                verdict.failures += [*_failures(case, expect, session, verdict), *_wrong_parts(expect, edited)]
            else:
                verdict.failures.append("the model was not refused")
        verdict.unchecked += [check.line for check in results.of(edited, {}, None, []).checks if check.is_weak]
        if not isinstance(case.model, Path):  # a model that is written for the test has no excuse
            verdict.failures += edited.faults
    except Error as error:
        if refusal is False or isinstance(error, InputError):
            verdict.failures += error.lines()
        elif refusal is not True and refusal not in str(error):
            verdict.failures += [f'the refusal does not say "{refusal}":', *error.lines()]
    return verdict


def _failures(case: Case, expect: Item, session: Session, verdict: Verdict) -> Iterator[str]:
    model, steps = session.model, session.results.values()
    matches = expect.option("matches")
    by_rule = {
        step.rule: sum(each.matches or 0 for each in steps if each.rule == step.rule) for step in steps if step.rule
    }
    changed = session.changed
    if changed and expect.option("unchanged"):
        yield "the recipe changed the model"
    if not changed and not expect.option("unchanged") and matches is None:
        yield "the recipe changed nothing; if that is right, write `expect: {unchanged: true}`"
    found: list[tuple[str, object, object]] = (
        [("matches", sum(by_rule.values()), matches)] if isinstance(matches, int) else []
    )
    found += [
        (f'matches of "{rule}"', by_rule.get(rule, "no such rule"), item.value)
        for rule, item in expect.entries("matches").items()
    ]
    found += [(f"{op} nodes", model.op_counts().get(op, 0), item.value) for op, item in expect.entries("ops").items()]
    for name, item in expect.entries("shapes").items():
        shape = shapes.fact(model, model.tensor(name)).shape
        found.append(
            (f'the shape of "{name}"', None if shape is None else [dims.plain(dim) for dim in shape], item.plain())
        )
    for name, item in expect.entries("dtypes").items():
        found.append(
            (
                f'the type of "{name}"',
                dtypes.name(shapes.fact(model, model.tensor(name)).dtype),
                dtypes.name(dtypes.BY_NAME.get(item.text)),
            )
        )
    yield from (f"{what}: expected {wanted}, got {actual}" for what, actual, wanted in found if actual != wanted)
    for guard in case.where:
        if objection := guards.objection(guard, Env.for_step(model, {_DOCUMENT: session.document})):
            yield objection.reason
    if exported := expect.get("exported"):
        yield from _unlike(session.document, exported, "exported")
    if expect.get("outputs") and not session.verifier.worker.engines:
        verdict.unchecked.append(f"not checked: outputs: {MISSING}")
    elif expect.get("outputs"):
        yield from _wrong_outputs(_inputs(case), expect.option("outputs"), session)


def _wrong_parts(expect: Item, edited: editing.Edited) -> Iterator[str]:
    if expect.get("parts") and expect.names("parts") != list(edited.products):
        yield f"parts: expected {expect.names('parts')}, got {[name for name in edited.products if name]}"


def _inputs(case: Case) -> Mapping[str, object]:
    """A map of values, or an .npz file beside the recipe."""
    item = case.item.get("inputs")
    if item is None or not isinstance(item.value, str):
        return {name: each.plain() for name, each in case.item.entries("inputs").items()}
    with at(item.place):
        return array_files.read_all(repositories.confined(case.recipe.path.parent, item.text))[0].arrays


def _unlike(actual: Json, wanted: Item, path: str) -> Iterator[str]:
    """Keys that the test does not list are ignored; null says that a key is absent."""
    if isinstance(wanted.value, dict) and isinstance(actual, dict):
        for key, item in wanted.entries().items():
            yield from _unlike(actual.get(key), item, f"{path}.{key}")
    elif isinstance(wanted.value, list) and isinstance(actual, list) and len(actual) == len(wanted.value):
        for index, item in enumerate(wanted.value):
            yield from _unlike(actual[index], item, f"{path}[{index}]")
    elif actual != wanted.plain() and actual != wanted.text:
        yield f"{path}: expected {gist(str(wanted.plain()))}, got {gist(str(actual))}"


def _wrong_outputs(inputs: Mapping[str, object], wanted: dict[str, Json], session: Session) -> Iterator[str]:
    subject = session.verifier.subject()
    try:
        got = run_all(subject.run, [{name: inputs[name] for name in subject.inputs}])[0]
        differences = {
            name: (
                compare(np.asarray(values, got[name].dtype), got[name], Tolerance(stated=MODEL)),
                got[name],
            )
            for name, values in wanted.items()
        }
    except KeyError as error:
        yield f"{error} is not among the test's `inputs`, or not an output of the result"
    except (RunError, ValueError, TypeError, OverflowError, AttributeError) as error:
        yield f"the result does not run on the test's `inputs`: {gist(error)}"
    else:
        yield from (
            f'output "{name}": {each.text}; got {gist(str(array.tolist()))}'
            for name, (each, array) in differences.items()
            if not each.same
        )
