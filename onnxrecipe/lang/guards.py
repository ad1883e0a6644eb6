"""Does a condition hold, and if not, why not?"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from onnxrecipe.errors import Error, Place, UndecidedError
from onnxrecipe.lang import operators
from onnxrecipe.lang.env import AbsentError, Env
from onnxrecipe.lang.evaluation import evaluate
from onnxrecipe.lang.tree import Guard
from onnxrecipe.lang.values import show

_LONG = 30  # characters of code that a message does not repeat


class Objection(NamedTuple):
    place: Place
    reason: str


def objection(guard: Guard, env: Env, explain: bool = True) -> Objection | None:
    """None if the condition holds. One that cannot be decided does not."""
    test = guard.test
    try:
        if operators.truth(env, evaluate(test, env)):
            return None
    except (UndecidedError, AbsentError) as error:
        return Objection(test.place, f"`{test.text}` cannot be decided: {error.message}")
    except Error as error:
        error.place = error.place or test.place
        raise
    values = []
    for part in guard.parts if explain else ():
        try:
            is_long = len(part.text) > _LONG and len(guard.parts) == 1
            values.append(f"{'it got' if is_long else part.text + ' is'} {show(evaluate(part, env))}")
        except Error:
            continue  # a part that the condition itself never reached
    return Objection(
        test.place, f"`{test.text}` is false" + (f": {', '.join(dict.fromkeys(values))}" if values else "")
    )


def first_objection(guards: Iterable[Guard], env: Env) -> Objection | None:
    return next(filter(None, (objection(guard, env) for guard in guards)), None)
