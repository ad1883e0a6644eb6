version: 1
description: |
  Definitions for recipes that work on a model's image input, under `import: [images]`.
import: [spellings]

define: |
  def channel_axis(images):
      """1 for [N, C, H, W], and 3 for [N, H, W, C]."""
      return 1 if same(shape(images)[1], 3) or same(shape(images)[1], 1) else 3

  def is_image(x):
      """Whether x is a batch of grey or colour images, in either layout."""
      return rank(x) == 4 and shape(x)[channel_axis(x)] in [1, 3]

  def width_and_height(images):
      """Those two axes, in the order of a point's x and y."""
      return [3, 2] if channel_axis(images) == 1 else [2, 1]

  def letterbox_pads():
      """The Pads that `letterbox` has built. Each reads the scaled image, and that reads the original."""
      return [pad for pad in nodes("Pad") if matches(pad.outputs[0], Pad(Resize(_, **_), **_))
              and (applied("letterbox") or matches(pad.outputs[0], Pad(_, Reshape(Pad(_, **_), _), _)))
              and not any([like(op, "*Conv*") for op in ops_before(pad.outputs[0])])]

  def Confined(t, kinds):
      """t, clipped to the image that `letterbox` takes. `kinds` has 0 for a column of x, 1 for y, and 2 for others."""
      image = producer(letterbox_pads()[0].inputs[0]).inputs[0]
      limits = Concat(Cast(Gather(Shape(image), width_and_height(image)), to="float32"), [inf], axis=0)
      return Min(Max(t, [-inf if kind == 2 else 0.0 for kind in kinds]), Gather(limits, kinds))

  def can_scale(image, divide_by, mean, std):
      """Whether (pixel / divide_by - mean) / std makes sense for this input. If not, it says why."""
      counts = [1, shape(image)[channel_axis(image)]]
      assert len(mean) in counts and len(std) in counts, "`mean` and `std` take one number, or one for each channel"
      assert divide_by > 0 and min(std) > 0, "`divide_by` and `std` have to be above 0"
      # The usual slip, and it would make every image look the same.
      assert max(mean + std) <= max(1, 255 / divide_by), (
          "`mean` and `std` apply after `divide_by`; for values on the scale of 0..255, add --set divide_by=1")
      assert not applied("fold_image_input") or (divide_by == 1 and not any(mean) and min(std) == max(std) == 1), (
          "since fold_image_input, the model scales its pixels itself; set divide_by=1, and no `mean` or `std`")
      greys = [pad.attr.constant_value for pad in letterbox_pads()
               if image in [x for node in upstream(pad.outputs[0]) for x in node.inputs]]
      assert all([all(abs((114 / divide_by - array(mean)) / std - grey) < 0.001) for grey in greys]), (
          "letterbox has made its border for pixels on another scale; apply this recipe first, and letterbox after it")
      return True
