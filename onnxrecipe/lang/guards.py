"""Does a condition hold, and if not, why not?"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from onnxrecipe.errors import Error, Place, UndecidedError
from onnxrecipe.lang import operators
from onnxrecipe.lang.env import AbsentError, Env
from onnxrecipe.lang.evaluation import UnmetError, evaluate, why_false
from onnxrecipe.lang.tree import Guard


class Objection(NamedTuple):
    place: Place
    reason: str


def objection(guard: Guard, env: Env, explain: bool = True) -> Objection | None:
    """None if the condition holds. One that cannot be decided does not."""
    test = guard.test
    try:
        if operators.truth(env, evaluate(test, env)):
            return None
        return Objection(*why_false(guard, env)) if explain else Objection(test.place, f"`{test.text}` is false")
    except UnmetError as error:
        return Objection(error.place or test.place, error.message)
    except (UndecidedError, AbsentError) as error:
        place = error.place if error.place and len(error.place.uses) > len(test.place.uses) else test.place
        return Objection(place, f"`{test.text}` cannot be decided: {error.message}")
    except Error as error:
        error.place = error.place or test.place
        raise


def first_objection(guards: Iterable[Guard], env: Env) -> Objection | None:
    return next(filter(None, (objection(guard, env) for guard in guards)), None)
