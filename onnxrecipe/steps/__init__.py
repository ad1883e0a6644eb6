"""One file for each step. Its `load` turns the YAML into a `Step`, whose `run` is one call of a transform."""

import importlib
from collections.abc import Sequence
from functools import partial

from onnxrecipe.recipe.document import Item
from onnxrecipe.recipe.loader import Context, LoadStep
from onnxrecipe.recipe.plan import Part, Step

_NAMES = """annotate append assume cache export expose extract fold freeze inline merge metadata opset precision prepend
    rename reorder require rewrite shapes split strip target unroll use variants weights"""


def _load(name: str, item: Item, context: Context) -> Step | Sequence[Part]:
    """A step is imported when a recipe has it. Together, they would add a tenth of a second to each command."""
    load: LoadStep = importlib.import_module(f"{__name__}.{name}").load
    return load(item, context)


STEPS: dict[str, LoadStep] = {name: partial(_load, name) for name in _NAMES.split()}
