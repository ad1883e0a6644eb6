version: 1
description: |
  Definitions for any recipe, under `import: [spellings]`.
  The capitalised ones match what exporters spell in several ways, and build the first of those.

define: |
  # Arithmetic

  def Half(x):
      """x / 2."""
      return Mul(x, 0.5) | Div(x, 2)

  def Sixth(x):
      """x / 6."""
      return Mul(x, approx(1 / 6)) | Div(x, 6)

  def Square(x):
      """x * x."""
      return Mul(x, x) | Pow(x, 2)

  def Quotient(a, b):
      """a / b."""
      return Div(a, b) | Mul(a, Reciprocal(b) | Div(1, b))

  # Layout. These only match.

  def Reshaped(x):
      """One node that gives x another shape."""
      return (Reshape | Flatten | Squeeze | Unsqueeze)(x, **_)

  def Moved(x):
      """x behind any nodes that only move its values about, or convert them."""
      return through(x, Rearranging | Dropout | Cast | Quantizer)

  def Framed(x, pads):
      """Images in a frame of zeros. `pads` gets the amounts for every axis."""
      y = normal(Pad(x, pads=pads, mode="constant", constant_value=0))
      ends = pads[len(pads) // 2:]
      assert min(pads) >= 0, "a negative pad crops"
      assert not any(pads[:2] + ends[:2]), "it pads the batch or the channels"
      return y

  def with_frame(own, pads):
      """The pads of a Conv or a pool that has its `own`, and takes in those of a `Framed`."""
      ends = pads[len(pads) // 2:]
      return [a + b for a, b in zip(own, pads[2:len(ends)] + ends[2:])]

  def reshape_target(x, y):
      """The constant that reshapes x to the shape of y: 0 copies a dynamic dim, and -1 is whatever is left."""
      copied = [i for i, (have, want) in enumerate(zip(shape(x), shape(y))) if same(have, want)]
      target = [dim if is_static(dim) else 0 if i in copied else -1 for i, dim in enumerate(shape(y))]
      assert not any([same(dim, 0) for dim in shape(y)]), "a dim of 0 would read as a copy"
      assert sum([dim == -1 for dim in target]) <= 1, "only one dim can be left to work out"
      return target

  def is_solvable(target, y):
      """Whether the -1 of a target can be worked out. Beside a dim that may be empty, it is 0 / 0."""
      return -1 not in target or all([shape(y)[i] > 0 for i, dim in enumerate(target) if dim == 0])

  # Weights

  def is_quantized(w):
      """Whether a tensor is computed from a quantized one. Reading such a weight would undo the quantization."""
      return w is not None and "DequantizeLinear" in ops_before(w)

  def scaled_filters(w, k):
      """The weight of a Conv, with each filter multiplied by its entry of k."""
      return w * reshape(k, [-1] + [1] * (rank(w) - 1))

  # The graph

  def is_private(x):
      """Whether one node reads x, and nothing else does."""
      return len(consumers(x)) == 1 and not is_output(x)

  def ops_before(x):
      """The ops of all nodes that x depends on."""
      return [node.op_type for node in upstream(x)]

  def ops_after(x):
      """The ops of all nodes that depend on x."""
      return [node.op_type for node in downstream(x)]
