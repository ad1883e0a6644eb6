"""Edits a piece without a check, and asks the runtime whether that has helped."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from onnxrecipe.checks.report import Policy
from onnxrecipe.checks.verifier import Options, Verifier
from onnxrecipe.commands import applying
from onnxrecipe.commands.session import Session
from onnxrecipe.diagnosis.examiner import Examiner
from onnxrecipe.diagnosis.specimens import Specimen
from onnxrecipe.errors import FitError
from onnxrecipe.execution.process import Worker
from onnxrecipe.graph.model import Model
from onnxrecipe.recipe.plan import Recipe


class Workbench(Struct, frozen=True):
    examiner: Examiner
    worker: Worker

    def edit(self, model: Model, recipe: Recipe) -> bool:
        """Returns whether the model has changed."""
        session = Session(model, Verifier(model, self.worker, Options("off", Policy(accept_doubts=True))))
        session.run(recipe.entries)
        return session.changed

    def changed(self, piece: Specimen, steps: Sequence[object]) -> Specimen:
        """The piece itself, if the steps do not change it."""
        model = piece.copy()
        with suppress(FitError):
            if steps and self.edit(model, applying.load_recipe({"version": 1, "steps": steps}, {})):
                return piece.edited(model)
        return piece

    def mends(self, piece: Specimen, steps: Sequence[object]) -> bool:
        return self.works(self.changed(piece, steps))

    def works(self, piece: Specimen) -> bool:
        """Much rests on this answer, so the runtime has to repeat it."""
        if self.examiner.ask(piece).fails:
            return False
        self.examiner.confirm(piece, 2)
        return True
