"""Ops of the opsets before 7, which a model can only leave."""

from __future__ import annotations

from onnxrecipe.errors import FitError
from onnxrecipe.spec import dims
from onnxrecipe.transforms.opset.draft import Adapter, Draft

_DROPOUT_WITH_TRAINING_MODE = 12


def adapt(draft: Draft) -> None:
    draft.drop("consumed_inputs", "output_sequence")  # hints on memory, and on which outputs are wanted
    if "broadcast" in draft.old.attributes:
        _broadcast(draft)
    if draft.old.name in _ADAPTERS:
        _ADAPTERS[draft.old.name](draft)


def _broadcast(draft: Draft) -> None:
    """The second operand lay along the axes of the first from `axis` on. Now the two are aligned at their ends."""
    if "axis" in draft.settings and draft.get("broadcast") and draft.get("axis") is not None:
        _align(draft, draft.get("axis") % max(draft.rank, 1))
    draft.drop("broadcast", "axis")


def _align(draft: Draft, axis: int) -> None:
    """Give the second input as many more axes as make its first one meet `axis` of the first input."""
    name, shape = draft.old.inputs[1].name, draft.call.shape(1)
    missing = draft.rank - axis - len(shape)
    if missing == 0 or dims.product(shape) == 1:
        return
    if missing < 0:
        raise FitError(f"the second input of {draft.old.name} does not fit into the first from axis {axis} on")
    axes = list(range(len(shape), len(shape) + missing))
    draft.settings[name] = draft.builder.op("Unsqueeze", draft.settings[name], axes=axes)


def _prelu(draft: Draft) -> None:
    """A list of slopes had one for each channel. Now it runs along the last axis."""
    slopes = draft.call.shape(1)
    if len(slopes) == 1 and slopes != (1,) and draft.rank > 2:
        channels = draft.call.shape()[1]
        if channels == slopes[0] or dims.is_symbolic(channels) or dims.is_symbolic(slopes[0]):
            _align(draft, 1)


def _batch_normalization(draft: Draft) -> None:
    """Since opset 7, the number of outputs alone tells training from inference."""
    if draft.get("is_test"):
        draft.keep_outputs(1, "a BatchNormalization with is_test does not fill its statistics")
    if draft.outputs == 1:
        draft.drop("spatial")  # it told how statistics are gathered; their shape was [C] either way
    elif not draft.get("spatial"):
        raise FitError("BatchNormalization with spatial=0 has statistics of another shape from opset 7 on")
    draft.drop("is_test")


def _cast(draft: Draft) -> None:
    if isinstance(to := draft.get("to"), str):  # ONNX's own definitions give a number, even for that opset
        draft.settings["to"] = to.lower()


def _concat(draft: Draft) -> None:
    if not draft.is_stated("axis"):
        draft.settings["axis"] = draft.get("axis")


def _dropout(draft: Draft) -> None:
    """It trained unless `is_test` was set."""
    if not draft.get("is_test") and draft.get("ratio"):
        if draft.target < _DROPOUT_WITH_TRAINING_MODE:
            raise FitError(f"a Dropout without is_test trains, which needs opset {_DROPOUT_WITH_TRAINING_MODE}")
        draft.settings["training_mode"] = True
    draft.drop("is_test")


def _upsample(draft: Draft) -> None:
    draft.settings["scales"] = [1.0, 1.0, draft.get("height_scale"), draft.get("width_scale")]
    draft.drop("height_scale", "width_scale")
    if draft.get("mode") == "bilinear":
        draft.settings["mode"] = "linear"


_ADAPTERS: dict[str, Adapter] = {
    "BatchNormalization": _batch_normalization,
    "Cast": _cast,
    "Concat": _concat,
    "Dropout": _dropout,
    "PRelu": _prelu,
    "Upsample": _upsample,
}
