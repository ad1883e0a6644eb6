"""`annotate`: states a shape or a type that inference cannot find."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from onnxrecipe.errors import FitError, Place, at
from onnxrecipe.graph import edit, facts
from onnxrecipe.graph.facts import Fact
from onnxrecipe.graph.inference import STATED
from onnxrecipe.recipe import parts
from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context
from onnxrecipe.steps._session import Session


@dataclass(frozen=True)
class _Statement:
    name: str
    shape: parts.Wish | None
    dtype: ir.DataType | None
    place: Place


@dataclass(frozen=True)
class Annotate:
    statements: tuple[_Statement, ...]

    @classmethod
    def load(cls, item: Item, context: Context) -> Annotate:
        return cls(
            tuple(
                _Statement(
                    name,
                    each.load("shape", parts.wish, context.scope),
                    facts.DTYPES.get(each.option("dtype")),
                    each.key_place or each.place,
                )
                for name, each in item.entries().items()
            )
        )

    def run(self, session: Session) -> None:
        model = session.model
        with session.reporting(self) as result:
            for each in self.statements:
                with at(each.place):
                    value = model.tensor(each.name)
                    known = model.facts[value]._replace(data=None)
                    stated = Fact(
                        each.dtype, None if each.shape is None else parts.fulfil(each.shape, known.shape, each.name)
                    )
                    if known.contradicts(stated) or known.other is not None:
                        raise FitError(
                            f'"{each.name}" is {known}, which contradicts {stated.filled_from(Fact(known.dtype))}'
                        )
                    merged = known.filled_from(stated)
                    if merged.dtype is None:
                        raise FitError(f'the type of "{each.name}" is not known either', hint="State its `dtype` too.")
                if str(merged) == str(known):
                    result.notes.append(f"{each.name} is known to be {known}")
                    continue
                facts.declare(value, merged)
                value.meta[STATED] = True
                edit.refresh_annotations(model)
                result.notes.append(f"{each.name}: {known} -> {merged}")
