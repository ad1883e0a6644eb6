"""Asks a runtime, as seldom as it can: each answer is kept, and a question is repeated only after a contradiction.

A runtime that contradicts itself is one of two kinds. Either it fails now and then on anything, and then one success
clears a specimen. Or some nodes fail only now and then, and one failure convicts it. A trivial model tells which.
"""

from __future__ import annotations

import hashlib
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
import onnx

from onnxrecipe.diagnosis import verdicts
from onnxrecipe.diagnosis.specimens import Specimen
from onnxrecipe.diagnosis.verdicts import Verdict
from onnxrecipe.errors import InputError, UndecidedError
from onnxrecipe.execution.engines import Engine, RunError
from onnxrecipe.execution.runtimes import Runtime
from onnxrecipe.files.writing import Pieces
from onnxrecipe.graph import serialization
from onnxrecipe.graph.model import Model
from onnxrecipe.spec import opsets

_REPEATS = 9  # of each question to a flaky runtime. They miss 1 in 512 of the faults that show every other time.
_FAMILIAR = 2  # a way to fail is taken on trust once it has held up so often
_SAMPLE = 10  # calls that tell how often one specimen fails
_SURE = 3  # failures that a trivial model would have had, at that rate. None happens by chance in 1 of 20.
_SLOWER, _LEAST_SECONDS = 20, 5  # a part hangs if it takes so much longer than any call that has ended
_TRIVIAL = (  # with their opsets. A chip may lack any one op.
    ("y = Relu (x)", 13),
    ("y = Conv <kernel_shape = [1, 1]> (x, w)", 11),
    ("y = Add (x, x)", 17),
)


class Temper(Enum):
    STEADY = ""
    UNRELIABLE = "the runtime fails now and then without a cause in the model, so a failure counts only if it repeats"
    INTERMITTENT = f"the runtime gets some nodes wrong only now and then, so a success counts after {_REPEATS} runs"


class FlakyError(Exception):
    """Earlier answers may be false. From now on, each question is repeated."""


class Examiner:
    def __init__(
        self, runtime: Runtime, engines: Sequence[Engine], tolerance: float | None, on_call: Callable[[int], None]
    ) -> None:
        self.runtime, self.engines, self.tolerance, self._on_call = runtime, engines, tolerance, on_call
        self.calls = 0
        self.export: Callable[[Model], Mapping[Path, Pieces]] | None = None  # as in `Specimen`
        self.temper = Temper.STEADY
        self._answers: dict[str, list[Verdict]] = defaultdict(list)
        self._held_up: dict[str, Verdict] = {}  # by digest
        self._journal: Path | None = None
        self._working: Specimen | None = None  # the first that it got right
        self._most_seconds, self._slowest, self._has_hung = runtime.seconds, 0.0, False

    def keep_answers_in(self, journal: Path) -> None:
        """And take those that an interrupted run has left there."""
        self._journal = journal
        with suppress(OSError):
            for line in journal.read_bytes().splitlines():
                with suppress(msgspec.DecodeError):
                    key, verdict = msgspec.json.decode(line, type=tuple[str, Verdict])
                    self._answers[key].append(verdict)

    @property
    def warnings(self) -> list[str]:
        return [self.temper.value] if self.temper.value else []

    def ask(self, specimen: Specimen, is_whole: bool = False) -> Verdict:
        """Raises InputError if the command is broken, and FlakyError."""
        verdict = self._settled(specimen, is_whole)
        if verdict.fails and self._working is None:
            self._require_working()
        if verdict.fails and self.temper is Temper.INTERMITTENT and self._control_fails(self.calls // 3):
            self.temper = Temper.UNRELIABLE  # it had passed by luck
            raise FlakyError
        is_new = sum(map(verdict.is_like, self._held_up.values())) < _FAMILIAR
        if verdict.fails and is_new and not is_whole and verdict.kind != "late":
            self.confirm(specimen)
            self._held_up[specimen.digest] = verdict
        return verdict

    def confirm(self, specimen: Specimen, times: int = 1) -> None:
        """Raises FlakyError if the answer for it does not hold up. Other values are tried first."""
        if self.temper is not Temper.STEADY:
            return
        verdict = self._settled(specimen, is_whole=False)
        for twin in (specimen.twin(number + 1) for number in range(times)):
            if twin.digest == specimen.digest or _differ(verdict, self._settled(twin, is_whole=False)):
                for each in specimen, twin:
                    if _differ(*self._at_least(2, each)[:2]):
                        self.temper = self._temper_shown_by(each)
                        raise FlakyError

    def trivial(self, opset: int | None = None, ir_version: int = 4) -> Iterator[Specimen]:
        for nodes, own in _TRIVIAL:
            needed = opsets.ir_version_for(opset or own)
            header = f'<ir_version: {max(needed, ir_version)}, opset_import: ["": {opset or own}]>'
            weight = "<float[2,2,1,1] w = {1, 2, 3, -4}>" if "w)" in nodes else ""
            text = f"{header} trivial (float[1,2,4,4] x) => (float[1,2,4,4] y) {weight} {{ {nodes} }}"
            feed = {"x": np.linspace(-1, 1, 32, dtype=np.float32).reshape(1, 2, 4, 4)}
            with suppress(UndecidedError):
                model = serialization.load(onnx.parser.parse_model(text))
                yield Specimen(model, feed, self.engines).exported_by(self.export)

    @cached_property
    def _control(self) -> Specimen | None:
        return next((each for each in self.trivial() if not self._settled(each, is_whole=True).fails), None)

    def _require_working(self) -> None:
        trivial = list(self.trivial())
        if self.export and (len(trivial) < 2 or any(self._settled(each, True).kind == "wrong" for each in trivial)):
            return  # the fault may be the table's
        first = trivial[0]
        if self._control is None and all(each.fails for each in self._at_least(2, first, unless="late")):
            verdict = self._settled(first, is_whole=True)
            hint = self.runtime.usage
            if verdict.kind == "wrong":
                hint = "It has to give each output by its name. If it computes in float16, see --runtime-tolerance."
            broken = "its command or the table" if self.export else "its command"
            message = f"the runtime {self.runtime.name} fails on a trivial model too, so {broken} is broken"
            raise InputError(message, details=verdict.text.splitlines(), hint=hint)
        if self._control is None:
            self.temper, self._working = Temper.UNRELIABLE, first

    def _settled(self, specimen: Specimen, is_whole: bool) -> Verdict:
        deciding = self.temper is Temper.INTERMITTENT  # whether one failure decides, or else one success
        for number in range(1 if self.temper is Temper.STEADY else _REPEATS):
            answers = self._at_least(number + 1, specimen, is_whole)
            if any(each.fails == deciding for each in answers):
                break
        usual = max(answers, key=lambda each: sum(map(each.is_like, answers)))
        verdict = next((each for each in answers if each.fails == deciding), usual)
        self._working = self._working or (None if verdict.fails else specimen)
        return verdict

    def _temper_shown_by(self, specimen: Specimen) -> Temper:
        failures = sum(each.fails for each in self._at_least(_SAMPLE, specimen))
        is_the_model = 1 < failures < _SAMPLE and not self._control_fails(math.ceil(_SURE * _SAMPLE / failures))
        return Temper.INTERMITTENT if is_the_model else Temper.UNRELIABLE

    def _control_fails(self, calls: int) -> bool:
        """Whether a trivial model fails in any of so many calls, earlier ones included."""
        control = self._control or self._working
        return not control or any(self._at_least(number + 1, control)[number].fails for number in range(calls))

    def _at_least(self, number: int, specimen: Specimen, is_whole: bool = False, unless: str = "") -> list[Verdict]:
        key = hashlib.sha256(f"{self.runtime.identity} {self.tolerance} {specimen.digest}".encode()).hexdigest()
        answers = self._answers[key]
        while len(answers) < number and not (answers and answers[0].kind == unless):
            answers.append(self._call(specimen, is_whole))
            if self._journal:
                with suppress(OSError), self._journal.open("ab") as file:
                    file.write(b"\n" + msgspec.json.encode((key, answers[-1])))
        return answers

    def _call(self, specimen: Specimen, is_whole: bool) -> Verdict:
        self.calls += 1
        self._on_call(self.calls)
        is_hurried = self._has_hung and self._slowest and not is_whole
        patience = max(_SLOWER * self._slowest, _LEAST_SECONDS) if is_hurried else math.inf
        self.runtime.seconds, started = min(patience, self._most_seconds), time.monotonic()
        try:
            [results] = self.runtime.run(specimen.program, [specimen.feed])
        except RunError as error:
            verdict = verdicts.of_error(error)
            self._has_hung |= verdict.kind == "late"
            return verdict
        self._slowest = max(self._slowest, time.monotonic() - started)
        return verdicts.of_results(specimen, results, self.tolerance)


def _differ(a: Verdict, b: Verdict) -> bool:
    return a.kind != b.kind and (a.fails or b.fails)
