"""What `apply` hands back."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx

from onnxrecipe.analysis import constants
from onnxrecipe.checks.evidence import Check
from onnxrecipe.commands.editing import Edited
from onnxrecipe.commands.session import StepResult
from onnxrecipe.errors import InputError, some
from onnxrecipe.files.store import Store
from onnxrecipe.graph import serialization
from onnxrecipe.lowering.report import FitReport
from onnxrecipe.rewrite.picture import Picture


@dataclass(frozen=True)
class Part:
    """One of several models: a part of a whole, or a variant."""

    name: str  # of its file, without .onnx
    inputs: list[str]
    outputs: list[str]
    nodes: int
    weight_bytes: int
    fits: bool | None  # the target, under `otherwise: split`


@dataclass(frozen=True)
class Result:
    """What `apply` did."""

    output: Path | None  # a folder for several models; None if nothing was written
    changed: bool
    steps: Sequence[StepResult]
    checks: Sequence[Check]
    warnings: Sequence[str]
    document: Any  # what an export made; None for any other recipe
    files: Sequence[Path]  # all that were written
    parts: Sequence[Part]  # in order; none for one model
    _stored: Mapping[str, tuple[bytes, Store]] = field(repr=False)
    _pictures: Sequence[tuple[str, Picture]] = field(repr=False)
    _fit_reports: Sequence[FitReport] = field(repr=False)

    @property
    def model(self) -> onnx.ModelProto:
        """The edited model with all its weights, which this reads from the input's files."""
        if self.parts:
            raise InputError(f"there are several models: {some(list(self._stored))}", hint="Read `models`.")
        return self.models[""]

    @property
    def models(self) -> dict[str, onnx.ModelProto]:
        """The same for each of `parts`, by name."""
        protos = {name: onnx.ModelProto.FromString(skeleton) for name, (skeleton, _) in self._stored.items()}
        for name, (_, store) in self._stored.items():
            store.read_into(protos[name])
        return protos


def of(edited: Edited, further: Mapping[str, Sequence[Check]], output: Path | None, files: Sequence[Path]) -> Result:
    """`further` are the checks that came after the steps, by the name of their model."""
    everything = list(edited.with_members())
    steps = [
        dataclasses.replace(step, part=each.name or None)
        for each in everything
        for step in each.session.results.values()
    ]
    checks = [
        dataclasses.replace(check, part=each.name or None)
        for each in everything
        for check in (*each.session.verifier.checks, *further.get(each.name, ()))
    ]
    return Result(
        output=output,
        changed=edited.session.changed,
        steps=steps,
        checks=checks,
        warnings=[_about(each, warning) for each in everything for warning in (*each.warnings, *each.faults)],
        document=edited.session.document,
        files=files,
        parts=[_part(each) for each in edited.products.values() if each.name],
        _stored={name: (serialization.skeleton(model), model.store) for name, model in edited.models.items()},
        _pictures=[(_about(each, rule), picture) for each in everything for rule, picture in _pictures(each)],
        _fit_reports=[log.fit_report for each in everything for log in each.session.logs.values() if log.fit_report],
    )


def _about(edited: Edited, text: str) -> str:
    return f"{edited.name}.onnx: {text}" if edited.name else text


def _part(edited: Edited) -> Part:
    model = edited.session.model
    inputs, outputs = ([str(value.name) for value in side] for side in (model.inputs, model.graph.outputs))
    return Part(edited.name, inputs, outputs, model.node_count(), constants.total_bytes(model), edited.fits)


def _pictures(edited: Edited) -> Iterator[tuple[str, Picture]]:
    for entry, log in edited.session.logs.items():
        if log.attempts and log.attempts.picture:
            yield str(entry.rule), log.attempts.picture
        yield from ((use.name, use.picture) for use in (log.fit_report.uses if log.fit_report else ()))
