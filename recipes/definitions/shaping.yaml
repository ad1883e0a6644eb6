version: 1
description: |
  Definitions for rules that rearrange tensors, or need them to be finite, under `import: [shaping]`.
  Those that build nodes build none that would change nothing.

define: |
  def is_float(x):
      """Whether x is of a type that runtimes have every layer for."""
      return dtype(x) in ["float32", "float16"]

  def around(x, first, last):
      """The shape of x as three dims: all before the axis `first`, those from there to `last`, and all after."""
      dims = shape(x)
      return [prod(dims[:first]), prod(dims[first:last + 1]), prod(dims[last + 1:])]

  def aligned(x, n):
      """The shape of x, as it broadcasts among tensors of rank n."""
      return [1] * (n - rank(x)) + shape(x)

  def runs(dims, kinds):
      """The axes, without those of size 1, in groups of neighbours that are of one kind."""
      groups = []
      for axis in [i for i, dim in enumerate(dims) if not same(dim, 1)]:
          if groups and kinds[groups[-1][0]] == kinds[axis]:
              groups = groups[:-1] + [groups[-1] + [axis]]
          else:
              groups += [[axis]]
      return groups

  def merged(dims, groups):
      """One dim for each group of axes."""
      return [prod([dims[axis] for axis in group]) for group in groups]

  def sliced_axes(starts, ends, steps):
      """The axes that a Slice cuts, from its normal form."""
      return [axis for axis in range(len(starts)) if [starts[axis], ends[axis], steps[axis]] != [0, inf, 1]]

  def Shaped(x, dims):
      """x with these dims, of which one may be dynamic."""
      if same(shape(x), dims):
          return x
      target = dims if is_static(dims) else [dim if is_static(dim) else -1 for dim in dims]
      assert 0 not in target and sum([dim == -1 for dim in target]) <= 1, "a constant cannot say this shape"
      return Reshape(x, array(target, "int64"))

  def Permuted(x, perm):
      """x with its axes in this order."""
      return x if perm == sorted(perm) else Transpose(x, perm=perm)

  def Exchanged(x, first, second):
      """x with two axes exchanged."""
      return Permuted(x, [first if i == second else second if i == first else i for i in range(rank(x))])

  def Part(x, axis, start, end):
      """The positions from `start` up to `end` along one axis."""
      if start == 0 and same(end, shape(x)[axis]):
          return x
      return Slice(x, starts=[start], ends=[end], axes=[axis])

  def Rows(x, axes):
      """A matrix with one row for each value that is left when these axes are reduced."""
      others = [axis for axis in range(rank(x)) if axis not in axes]
      return Shaped(Permuted(x, others + axes), merged(shape(x), [others, axes]))

  def Columns(x, before, n, after):
      """x as images of height n, for a pool. A dynamic count of them is the batch, since no other dim may be 0."""
      assert after > 0
      return Shaped(x, [1, before, n, after] if is_static(before) else [before, 1, n, after])

  def Concatenated(parts, axis):
      """The parts, one after the other."""
      return Concat(*parts, axis=axis) if len(parts) > 1 else parts[0]

  def Affine(x, factor, offset):
      """x * factor + offset, for two numbers."""
      scaled = x if factor == 1 else Mul(x, factor)
      return scaled if offset == 0 else Add(scaled, offset)

  def Cropped(x, pads):
      """Images without what the negative ones among a Conv's pads take off."""
      n = len(pads) // 2
      for i in range(n):
          if min(pads[i], pads[n + i]) < 0:
              x = Slice(x, starts=[max(-pads[i], 0)], ends=[pads[n + i] if pads[n + i] < 0 else inf], axes=[2 + i])
      return x

  def without_crops(pads):
      """The pads that are left after `Cropped`."""
      return [max(pad, 0) for pad in pads]

  # 0 * inf is NaN, so a rule that drops values by multiplying them with 0 has to know that they are finite.

  def is_finite(x, trusted=[]):
      """Whether the graph shows that x holds no NaN and no infinity. What the `trusted` ops give counts as finite."""
      return stays_within(x, largest(x), trusted)

  def has_no_nan(x):
      """Whether the graph shows that x holds no NaN. It may hold the infinities of a mask."""
      return stays_within(x, inf, [])

  def largest(x):
      """The largest finite number of x's type, if that is a float."""
      types = {"float16": 65504.0, "bfloat16": 3.3895313892515355e38, "float64": 1.7976931348623157e308}
      return types[dtype(x)] if dtype(x) in types else 3.4028234663852886e38

  def is_too_long(x, axes):
      """Whether a sum of ones along these axes may overflow x's type."""
      n = prod([shape(x)[axis] for axis in axes])
      return dtype(x) == "float16" and not (is_static(n) and n <= largest(x))

  def no_bound(x, sign):
      """The bound of a Clip that leaves x alone on one side. An absent one stands for the largest finite number."""
      return None if is_finite(x) else sign * inf

  def stays_within(x, limit, trusted):
      """Follows x back to layers, inputs and constants, of which none may pass the limit. If that is too far, no."""
      limits = {x: limit}
      for _ in range(128):
          earlier = {}
          for t in [each for each in limits if like(dtype(each), "*float*")]:
              sources = sources_of(t, limits[t], trusted)
              if sources is None:
                  return false
              for source, most in sources:
                  earlier = {**earlier, source: min(most, earlier[source]) if source in earlier else most}
          if not earlier:
              return true
          limits = earlier
      return false

  def sources_of(x, limit, trusted):
      """The tensors that decide whether x stays within a limit, each with its own. None if x may pass it anyhow."""
      if is_const(x):
          return [] if all(abs(x) <= limit) else None
      if any([reader.op_type in ["IsNaN", "IsInf"] or is_self_test(reader) for reader in consumers(x)]):
          return None
      if any([feeds_layer(x, reader) for reader in consumers(x)]):
          return []
      node = producer(x)
      if not node:
          return [] if x in inputs and (limit == inf or not may_be_mask(x)) else None
      op, operands = node.op_type, [each for each in node.inputs if each]
      if op in trusted:
          return []
      if is_opaque(node) or not is_defined(x, op, limit):
          return None
      if op in ["Pad", "ConstantOfShape"]:
          fill = node.attr.constant_value if op == "Pad" else node.attr.value
          if fill is not None and is_const(fill) and not all(abs(fill) <= limit):
              return None
      if is_layer(node):
          operands = operands[2:]               # its bias
      return [[each, operand_limit(x, op, limit)] for each in operands]

  def operand_limit(x, op, limit):
      """What the operands of x's op have to stay within, for x to stay within the limit."""
      if op in ["Sigmoid", "Tanh", "HardSigmoid", "Erf", "Exp"] or matches(x, Clamped()):
          return inf
      if op in ["Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Slice",
                "Split", "Gather", "Concat", "Pad", "Trilu", "Where", "Max", "Min", "Relu", "Cast", "ReduceMax"]:
          return limit
      if op in ["Add", "Sum"] and limit == inf:
          return inf
      return min(limit, largest(x) / 4)         # two masks of the lowest float add up to -inf

  def is_defined(x, op, limit):
      """Whether x's op keeps within the limit, given operands that do."""
      if op == "Div" and is_const(producer(x).inputs[1]):
          return all(producer(x).inputs[1] != 0)
      if op in ["Div", "Reciprocal", "Sqrt", "Log", "Pow"]:
          return (matches(x, Div(_, Positive()) | (Reciprocal | Sqrt | Log | Pow)(Positive(), *_))
                  or matches(x, Sqrt(NotNegative()) | Pow(_, 2) | Pow(_, 3)))
      return op not in ["Tan", "Asin", "Acos", "Acosh", "Atanh", "Sinh", "Cosh", "Mod", "ReduceLogSum", "ReduceProd",
                        "CumProd", "MeanVarianceNormalization", "BitCast"] and (op != "Exp" or limit == inf)

  def may_be_mask(x):
      """Whether an input reaches an op that has a use for infinities, before any layer would make NaN of them."""
      ring = [x]
      for _ in range(128):
          readers = [node for t in ring for node in consumers(t) if not feeds_layer(t, node)]
          if any([takes_masks(node) for node in readers]) or any([is_output(t) and t not in outputs for t in ring]):
              return true
          ring = list({t: true for node in readers for t in node.outputs if t and like(dtype(t), "*float*")})
          if not ring:
              return false
      return true

  def takes_masks(node):
      """Whether a node makes weights of -inf, tests for it, or may be there to drop it."""
      ops = ["Softmax", "LogSoftmax", "ReduceLogSumExp", "Exp", "Attention", "IsInf", "IsNaN", "Equal"]
      return node.op_type in ops or node.op_type == "Where" and not is_const(node.inputs[0]) or is_opaque(node)

  def is_layer(node):
      """Whether a node mixes values so that a working model gives it finite ones. A mere scale or sum does not."""
      if node.op_type in ["Conv", "ConvTranspose"]:
          return not any([same(dim, 1) for dim in shape(node.inputs[1])[:2]])
      if node.op_type in ["Gemm", "MatMul"]:    # an attention hands on the NaN of a row that is masked throughout
          return not (any([is_const(w) and 1 in shape(w)[-2:] for w in node.inputs[:2]])
                      or matches(node.inputs[0], through(Softmax(_, **_) | Div(Exp(_), _), Cast)))
      return node.op_type in ["LayerNormalization", "InstanceNormalization", "GroupNormalization", "RMSNormalization"]

  def feeds_layer(x, node):
      """Whether the node is a layer that takes x, and not as its bias."""
      return is_layer(node) and any([each is x for each in node.inputs[:2]])

  def is_opaque(node):
      """Whether a node's op does not tell what it computes."""
      return node.domain != "" or node.op_type in ["If", "Loop", "Scan"]

  def is_self_test(node):
      """Whether a node is x == x, which is false for NaN alone."""
      return node.op_type == "Equal" and node.inputs[0] is node.inputs[1]

  def Clamped():
      """A Clip between two modest numbers. It only matches, as do the next two."""
      assert is_const(low, high) and max(abs(low), abs(high)) <= 1e4
      return Clip(_, min=low, max=high)

  def NotNegative():
      """Squares and their like, perhaps summed."""
      y = Mul(x, x) | Pow(_, 2) | (Abs | Relu | Exp | Sigmoid | ReduceL1 | ReduceL2 | ReduceSumSquare)(_, **_)
      return through(y, ReduceMean | ReduceSum | GlobalAveragePool | Sqrt | Reshape | Unsqueeze | Expand | Cast)

  def Positive():
      """What an epsilon keeps above 0, as the divisor of a normalization."""
      assert is_const(eps) and all(eps > 0)
      y = Add(NotNegative(), eps) | Max(_, eps) | Clip(_, min=eps, **_)
      return through(y, Sqrt | Reshape | Unsqueeze | Expand | Cast)
