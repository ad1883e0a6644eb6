"""One file for each step. Its `load` turns the YAML into a `Step`, whose `run` is one call of a transform."""

from onnxrecipe.recipe.loader import LoadStep
from onnxrecipe.steps import (
    annotate,
    append,
    export,
    expose,
    extract,
    fold,
    merge,
    metadata,
    opset,
    precision,
    prepend,
    rename,
    require,
    rewrite,
    shapes,
    use,
)

STEPS: dict[str, LoadStep] = {
    "annotate": annotate.load,
    "append": append.load,
    "export": export.load,
    "expose": expose.load,
    "extract": extract.load,
    "fold": fold.load,
    "merge": merge.load,
    "metadata": metadata.load,
    "opset": opset.load,
    "precision": precision.load,
    "prepend": prepend.load,
    "rename": rename.load,
    "require": require.load,
    "rewrite": rewrite.load,
    "shapes": shapes.load,
    "use": use.load,
}
