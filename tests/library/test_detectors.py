"""The recipes for detectors and image inputs, in combination and on real models."""

import itertools

import numpy as np
import onnx
import pytest
from support import SHARED, assert_close, bundled, graph, names, needs_shared, op_counts, real, run

import onnxrecipe

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]

# One class and two keypoints on a grid of 2 x 2, laid out as YOLOv8 does it.
POSE = """g (float[N,3,16,16] images, float[11,3,8,8] w) => (float[N,11,4] y)
    <int64[3] flat = {0, 11, 4}, int64[3] widths = {4, 1, 6}, int64[4] apart = {0, 2, 3, 4}, int64[3] back = {0, 6, 4},
     float stride = {2}> {
      grid = Conv <strides = [8, 8]> (images, w)  rows = Reshape (grid, flat)
      raw, logit, places = Split <axis = 1> (rows, widths)
      positive = Abs (raw)  box = Mul (positive, stride)  score = Sigmoid (logit)
      points = Reshape (places, apart)  moved = Abs (points)  keypoints_flat = Reshape (moved, back)
      y = Concat <axis = 1> (box, score, keypoints_flat) }"""


def in_turn(model, *recipes):
    for name, params in recipes:
        model = bundled(name, model, "off", **params).model
    return model


def test_letterbox_image_input_and_yolo_nms_go_in_any_order():
    recipes = [("image_input", {}), ("letterbox", {}), ("yolo_nms", {"num_classes": 1, "score_threshold": 0.0})]
    detector = graph(POSE, weights="w")
    small = np.random.default_rng(0).integers(0, 256, (2, 9, 16, 3), np.uint8)
    padded = np.pad(small, [(0, 0), (3, 4), (0, 0), (0, 0)], constant_values=114)
    boxes, *rest, keypoints = run(in_turn(detector, recipes[0], recipes[2]), {"images": padded})
    boxes = np.clip((boxes - [0, 3, 0, 3]) * 2, 0, [32, 18, 32, 18])
    keypoints = np.clip((keypoints - [0, 3, 0]) * [2, 2, 1], 0, [32, 18, np.inf])
    assert boxes.any()
    for order in itertools.permutations(recipes):
        results = run(in_turn(detector, *order), {"images": small.repeat(2, 1).repeat(2, 2)})
        assert_close(results, [boxes, *rest, keypoints], 1e-3)


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ("letterbox", ("letterbox", {}), "already applied"),
        ("letterbox", ("image_input", {"mean": MEAN}), "letterbox after it"),
        ("fold_image_input", ("fold_image_input", {}), "already applied"),
        ("fold_image_input", ("image_input", {}), "scales its pixels itself"),
    ],
)
def test_pixels_are_not_prepared_twice(first, second, reason):
    with pytest.raises(onnxrecipe.FitError, match=reason):
        in_turn(graph(POSE, weights="w"), (first, {}), second)


def test_classes_that_are_no_sigmoid_are_still_classes():
    text = """g (float[1,9,4] box, float[1,9,1] a, float[1,9,3] b) => (float[1,9,8] y) {
        objectness = Sigmoid (a)  by_class = Softmax (b)  y = Concat <axis = 2> (box, objectness, by_class) }"""
    result = in_turn(graph(text), ("yolo_nms", {"num_classes": 3}))
    assert names(result.graph.output) == ["boxes", "scores", "classes", "count"]


def test_a_quantized_concat_may_count_its_axis_from_the_back():
    text = """<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
        g (uint8[1,9,4] box, uint8[1,9,2] logits) => (float[1,9,6] y)
        <float s = {0.01}, uint8 z = {0}, uint8[1,9,2] scores, uint8[1,9,6] joined> {
          scores = com.microsoft.QLinearSigmoid (logits, s, z, s, z)
          joined = com.microsoft.QLinearConcat <axis = -1> (s, z, box, s, z, scores, s, z)
          y = DequantizeLinear (joined, s, z) }"""
    result = in_turn(graph(text), ("yolo_nms", {"num_classes": 1}))
    assert names(result.graph.output) == ["boxes", "scores", "classes", "count"]


@needs_shared
@pytest.mark.parametrize(
    ("path", "added"), [(SHARED / "exports/vit_dynamo.onnx", {}), (real("yolox_nano_focus"), {"Sub": 1})]
)
def test_folded_pixels_give_what_scaled_ones_gave(path, added):
    before = onnx.load(path)
    after = bundled("fold_image_input", before, image_order="bgr", mean=MEAN, std=STD, fold_mean=not added).model
    image = before.graph.input[0]
    pixels = np.random.default_rng(0).integers(0, 256, [dim.dim_value for dim in image.type.tensor_type.shape.dim])
    scaled = (pixels[:, ::-1] / 255 - np.reshape(MEAN, (3, 1, 1))) / np.reshape(STD, (3, 1, 1))
    expected = run(before, {image.name: scaled.astype(np.float32)})
    assert_close(run(after, {image.name: pixels.astype(np.float32)}), expected, 1e-3)
    assert op_counts(after) - op_counts(before) == added


@pytest.mark.parametrize("order", ["rgb", "bgr"])
def test_the_yolox_style_is_doubted_only_if_the_pixels_are_scaled(order):
    def boxed(divide_by):
        pixels = ("image_input", {"divide_by": divide_by, "image_order": order})
        return in_turn(graph(POSE, weights="w"), pixels, ("letterbox", {"style": "yolox"}))

    assert op_counts(boxed(1))["Resize"] == 1
    with pytest.raises(onnxrecipe.FitError, match="scales its pixels"):
        boxed(255)
