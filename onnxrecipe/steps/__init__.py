"""One file for each step. A step is a frozen dataclass with `load(item, context)` and `run(session)`."""

from onnxrecipe.recipe.loader import Step
from onnxrecipe.steps.annotate import Annotate
from onnxrecipe.steps.append import Append
from onnxrecipe.steps.export import Export
from onnxrecipe.steps.expose import Expose
from onnxrecipe.steps.extract import Extract
from onnxrecipe.steps.fold import Fold
from onnxrecipe.steps.merge import Merge
from onnxrecipe.steps.metadata import Metadata
from onnxrecipe.steps.opset import Opset
from onnxrecipe.steps.precision import Precision
from onnxrecipe.steps.prepend import Prepend
from onnxrecipe.steps.rename import Rename
from onnxrecipe.steps.require import Require
from onnxrecipe.steps.rewrite import Rewrite
from onnxrecipe.steps.shapes import Shapes
from onnxrecipe.steps.use import Use

_ALL: tuple[type[Step], ...] = (
    Annotate,
    Append,
    Export,
    Expose,
    Extract,
    Fold,
    Merge,
    Metadata,
    Opset,
    Precision,
    Prepend,
    Rename,
    Require,
    Rewrite,
    Shapes,
    Use,
)
STEPS = {step.__name__.lower(): step for step in _ALL}
