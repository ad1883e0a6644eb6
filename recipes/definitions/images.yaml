version: 1
description: |
  Definitions for recipes that work on a model's image input, under `import: [images]`.
import: [spellings]

define: |
  def Unmoved(x):
      """x behind nodes that leave each axis where it is. It only matches."""
      return through(x, Elementwise | Gather | Slice | Concat | Pad | Resize | BatchNormalization | Quantizer)

  def shown_layout(images):
      """The layout in which a Conv reads them, nchw or nhwc; None if none does."""
      read = [node.inputs[0] for node in nodes("Conv") + nodes("ConvTranspose")]
      if any([matches(x, Unmoved(images)) for x in read]):
          return "nchw"
      return "nhwc" if any([matches(x, Unmoved(Transpose(Unmoved(images), perm=[0, 3, 1, 2]))) for x in read]) else None

  def channel_axis(images, layout=None):
      """1 for [N, C, H, W], and 3 for [N, H, W, C]: as `layout` says, as a Conv reads them, or as the sizes allow."""
      known = layout or shown_layout(images)
      if known:
          return 3 if known == "nhwc" else 1
      fitting = [axis for axis in [1, 3] if same(shape(images)[axis], 3) or same(shape(images)[axis], 1)]
      assert len(fitting) < 2, "the channels may come first or last; add --set layout=nchw or layout=nhwc"
      return (fitting + [3])[0]

  def is_image(x, layout=None):
      """Whether x is a batch of grey or colour images, in either layout."""
      return rank(x) == 4 and shape(x)[channel_axis(x, layout)] in [1, 3]

  def width_and_height(images, layout=None):
      """Those two axes, in the order of a point's x and y."""
      return [3, 2] if channel_axis(images, layout) == 1 else [2, 1]

  def reads_bytes(images):
      """Whether the model begins with arithmetic that fits only pixels of 0..255, as x / 255 and x - 128 do."""
      for node in nodes("Div") + nodes("Mul") + nodes("Sub"):
          x, k = reversed(node.inputs) if node.op_type == "Mul" and is_const(node.inputs[0]) else node.inputs
          if matches(x, through(images, Identity | Cast | Transpose | Gather | Resize | Pad | Reshape)) and is_const(k):
              if all(abs(k) < 1 / 50) if node.op_type == "Mul" else all(k > 50):
                  return True
      return False

  def letterbox_pads():
      """The Pads that `letterbox` has built. Each reads the scaled image, and that reads the original."""
      return [pad for pad in nodes("Pad") if matches(pad.outputs[0], Pad(Resize(_, **_), **_))
              and (applied("letterbox") or matches(pad.outputs[0], Pad(_, Reshape(Pad(_, **_), _), _)))
              and not any([like(op, "*Conv*") for op in ops_before(pad.outputs[0])])]

  def column_kinds(columns, across=["x"], down=["y"]):
      """The `kinds` of `Confined` for columns with names, as in ["x", "y", "score"]."""
      return [0 if column in across else 1 if column in down else 2 for column in columns]

  def Confined(t, kinds):
      """t, clipped to the image that `letterbox` takes. `kinds` has 0 for a column of x, 1 for y, and 2 for others."""
      image = producer(letterbox_pads()[0].inputs[0]).inputs[0]
      limits = Concat(Cast(Gather(Shape(image), width_and_height(image)), to="float32"), [inf], axis=0)
      return Min(Max(t, [-inf if kind == 2 else 0.0 for kind in kinds]), Gather(limits, kinds))

  def can_scale(image, divide_by, mean, std, layout=None):
      """Whether (pixel / divide_by - mean) / std makes sense for this input. If not, it says why."""
      counts = [1, shape(image)[channel_axis(image, layout)]]
      assert len(mean) in counts and len(std) in counts, "`mean` and `std` take one number, or one for each channel"
      assert divide_by > 0 and min(std) > 0, "`divide_by` and `std` have to be above 0"
      # The usual slip, and it would make every image look the same.
      assert max(mean + std) <= max(1, 255 / divide_by), (
          "`mean` and `std` apply after `divide_by`; for values on the scale of 0..255, add --set divide_by=1")
      assert not applied("fold_image_input") or (divide_by == 1 and not any(mean) and min(std) == max(std) == 1), (
          "since fold_image_input, the model scales its pixels itself; set divide_by=1, and no `mean` or `std`")
      assert divide_by < 255 or max(std) < 0.01 or not reads_bytes(image), (
          "the model scales pixels of 0..255 itself; add --set divide_by=1")
      greys = [pad.attr.constant_value for pad in letterbox_pads()
               if image in [x for node in upstream(pad.outputs[0]) for x in node.inputs]]
      assert all([all(abs((114 / divide_by - array(mean)) / std - grey) < 0.001) for grey in greys]), (
          "letterbox has made its border for pixels on another scale; apply this recipe first, and letterbox after it")
      return True
