version: 1
description: |
  Make the state of each LSTM and GRU an input and an output, so that a stream can be fed a chunk at a time.
  The first layer gets `h_in_0` and `h_out_0`, and `c_in_0` and `c_out_0` if it is an LSTM. Feed zeros with the first
  chunk, and then what the chunk before gave. Other layers that look across time, such as a Conv, are refused.
params:
  separate_chunks:
    type: bool
    default: false
    help: Let those other layers see each chunk by itself. The results then differ from those for the whole stream.

define: |
  def Zeros():
      """A constant, or one that exporters spread to the batch."""
      z = through(start, Reshaping | Expand | Tile | Slice | Cast)
      assert matches(start, ConstantOfShape(_, value=0)) or is_const(start) and not any(start)
      return z

  def State(name, x, r, layout):
      directions, _, hidden = shape(r)
      batch = shape(x)[1 - layout]
      return new_input(f"{name}_in_*", [batch, directions, hidden] if layout else [directions, batch, hidden], dtype(x))

  def starts(node):
      return [node.attr.initial_h] + ([node.attr.initial_c] if node.op_type == "LSTM" else [])

  def is_exposed(node):
      ends = [each for each in node.outputs[1:] if each in outputs()]
      return all([each in inputs() for each in starts(node)]) and len(ends) == len(starts(node))

  def can_stream(node):
      return node.attr.direction == "forward" and all([not each or matches(each, Zeros()) for each in starts(node)])

  def is_like(node, kinds):
      return any([like(node.op_type, kind) for kind in split(kinds, " ")])

  def is_pointwise(node):
      return node.op_type in Elementwise or is_like(node, "*Sigmoid *elu CastLike Dropout *uantizeLinear Expand")

  def operands(node):
      """The inputs that are no settings."""
      are_several = is_pointwise(node) and node.op_type != "Expand" or is_like(node, "Concat Gather *MatMul* Einsum")
      return [x for x in (node.inputs if are_several else node.inputs[:1]) if x]

  def followed(node, old, axis, new):
      """Where an axis of one tensor of a node lies in another. None if that has no such axis."""
      have, dims = shape(old), shape(new)
      if is_like(node, "LSTM GRU"):
          ends = [node.inputs[0], node.outputs[0]]
          found = [axis] if old in ends and new in ends and axis == (node.attr.layout or 0) else []
      elif node.op_type == "Transpose":
          found = [index(node.attr.perm, axis) if new in node.outputs else node.attr.perm[axis]]
      elif is_pointwise(node) or len(have) == len(dims) and not is_like(node, "Reshape Flatten"):
          found = [axis + len(dims) - len(have)]
      else:                             # by its size, and by what stands before it; a Reshape may join it to the batch
          sized = [i for i, dim in enumerate(dims) if same(dim, have[axis])]
          placed = [i for i in range(len(dims)) if is_like(node, "Reshape Flatten *queeze") and (
                    same(prod(dims[:i]), prod(have[:axis])) or same(prod(dims[:i + 1]), prod(have[:axis + 1])))]
          timed = [i for i in placed if any([same(dims[i], length(layer)) for layer in layers])]
          found = [i for i in sized if i in placed] or timed or placed or sized
      return ([i for i in found if i >= 0 and not same(dims[i], 1)] + [None])[0]

  def length(layer):
      return shape(layer.inputs[0])[layer.attr.layout or 0]

  def looks_across(node, x, axis):
      """Whether a node that reads x joins its frames along that axis, or tells them by their place."""
      attr = normal(node.attr)
      if is_pointwise(node):
          return any([is_const(k) and followed(node, x, axis, k) is not None for k in operands(node)])
      if is_like(node, "LSTM GRU"):
          return axis != (attr.layout or 0)
      if is_like(node, "*MatMul* *Gemm"):
          return axis == rank(x) - (1 if x is node.inputs[0] and not attr.transA else 2)
      if is_like(node, "Conv ConvInteger QLinearConv MaxPool AveragePool") and axis >= 2:
          i = axis - 2
          return (attr.kernel_shape[i] - 1) * attr.dilations[i] >= attr.strides[i] or any(attr.pads[i::rank(x) - 2])
      if is_like(node, "Slice"):        # the last frame of the last chunk is the last of all
          return attr.steps[axis] != 1 or attr.ends[axis] != inf or not any([
                 same(attr.starts[axis], start) for start in [0, -1, shape(x)[axis] - 1]])
      if is_like(node, "Gather") and x is node.inputs[0] and axis == attr.axis:
          at = node.inputs[1]
          return not (is_const(at) and any([same(values(flatten(at)), [i]) for i in [-1, shape(x)[axis] - 1]]))
      if is_like(node, "Pad"):
          return any(attr.pads[axis::rank(x)])
      if is_like(node, "Reduce*"):
          return axis in attr.axes
      if is_like(node, "*LayerNormalization RMSNormalization") or is_like(node, "*Softmax") and opset() < 13:
          return axis >= default(attr.axis, -1) % rank(x)
      if is_like(node, "*Softmax Concat Split ArgM* TopK LpNormalization"):
          return axis == attr.axis
      if is_like(node, "*Conv* *Pool *Normalization Resize LRN"):
          return axis != 0 and not is_like(node, "BatchNormalization")
      return not is_like(node, "Reshape Flatten *queeze Transpose Gather Shape")

  def across_time():
      """Follows the axis of time from the layers to the inputs and the outputs. A single frame has no such axis."""
      axes = {name(layer.inputs[0]): layer.attr.layout or 0 for layer in layers if not same(length(layer), 1)}
      found = []
      for node in reversed(nodes()):
          for y in [y for y in node.outputs if y and name(y) in axes and not is_const(y)][:1]:
              places = {name(x): followed(node, y, axes[name(y)], x) for x in operands(node) if not is_const(x)}
              places = {x: places[x] for x in places if places[x] is not None}
              found += [] if places or is_like(node, "Expand Tile ConstantOfShape") else [node]
              axes = {**axes, **places}
      for node in nodes():
          timed = [x for x in operands(node) if name(x) in axes]
          found += [node] if any([looks_across(node, x, axes[name(x)]) for x in timed]) else []
          if timed and node.op_type != "Shape" and not (is_like(node, "Gather") and is_const(*node.inputs[1:])
                                                        and normal(node.attr).axis == axes[name(timed[0])]):
              places = {name(y): followed(node, timed[0], axes[name(timed[0])], y) for y in node.outputs if y}
              axes = {**{y: places[y] for y in places if places[y] is not None}, **axes}
      return [f"{node.name or node.label} ({node.op_type})" for node in nodes() if node in found]

let: |
  layers = nodes("LSTM") + nodes("GRU")
  waiting = [node for node in layers if not is_exposed(node)]

steps:
  - require: {where: "layers != []", message: the model has no LSTM or GRU}
  - require:
      where: "[node.label for node in waiting if not can_stream(node)] == []"
      message: each LSTM and GRU has to run forward, and to start from zeros
  - when: waiting and not separate_chunks
    require:
      where: across_time() == []
      message: >-
        chunks give what the whole stream gives only if no other node looks across time; if those are meant to see
        one chunk, add --set separate_chunks=true

  - rewrite:
      id: state
      match: |
        *outs, = (Op := LSTM | GRU)(x, w, r, initial_h=start, initial_c=_, layout=layout, **attrs)
      where: start not in inputs()
      replace: |
        if Op == "LSTM":
            y, h, c = LSTM(x, w, r, initial_h=State("h", x, r, layout), initial_c=State("c", x, r, layout),
                           layout=layout or None, **attrs)
            outs = [y, new_output("h_out_*", h), new_output("c_out_*", c)][:len(outs)]
        else:
            y, h = GRU(x, w, r, initial_h=State("h", x, r, layout), layout=layout or None, **attrs)
            outs = [y, new_output("h_out_*", h)][:len(outs)]

  - require:
      where: "[node.label for node in waiting] == []"
      message: a state cannot be led out of a body or a function; `unroll` and `inline` take those apart

tests:
  - name: a state goes in, and the next comes out
    opset: [9, 14, 22]
    model: |
      g (float[T,1,1] x) => (float[T,1,1,1] y) <float[1,4,1] w = {1, 2, 3, 4}, float[1,4,1] r = {1, 1, 1, 1}> {
        y = LSTM <hidden_size = 1> (x, w, r)
      }
    inputs: {x: [[[0]]], h_in_0: [[[0]]], c_in_0: [[[2]]]}
    expect: {outputs: {y: [[[[0.380797]]]], h_out_0: [[[0.380797]]], c_out_0: [[[1]]]}}
  - name: zeros that follow the batch, and a last state that is an output already
    model: |
      g (float[T,N,2] x, float[1,12,2] w, float[1,12,4] r) => (float[1,N,4] h)
      <int64[1] one = {1}, int64[1] four = {4}> {
        n = Shape <start = 1, end = 2> (x)
        size = Concat <axis = 0> (one, n, four)
        zeros = ConstantOfShape (size)
        y, h = GRU <hidden_size = 4> (x, w, r, , , zeros)
      }
    weights: [w, r]
    expect:
      ops: {ConstantOfShape: 0}
      shapes: {h_in_0: [1, N, 4], h_out_0: [1, N, 4], h: [1, N, 4]}
  - name: zeros behind a Squeeze, and a curve that takes each frame alone
    model: |
      g (float[T,1,2] x, float[1,12,2] w, float[1,12,4] r) => (float[T,1,1,4] y)
      <float[1,1,1,4] zeros = {0, 0, 0, 0}, int64[1] first = {0}> {
        start = Squeeze (zeros, first)  bent = Atan (x)  y = GRU <hidden_size = 4> (bent, w, r, , , start)
      }
    weights: [w, r]
    expect: {shapes: {h_in_0: [1, 1, 4]}}
  - name: a learned start would be lost
    model: |
      g (float[T,1,2] x, float[1,12,2] w, float[1,12,4] r, float[1,1,4] h0) => (float[T,1,1,4] y) {
        y = GRU <hidden_size = 4> (x, w, r, , , h0)
      }
    weights: [w, r, h0]
    expect: {refused: start from zeros}
  - name: also if it follows the batch, and another layer starts from zeros
    model: |
      g (float[T,N,2] x, float[1,12,2] w, float[1,12,4] r, float[1,1,4] learned) => (float[1,N,4] a, float[1,N,4] b) {
        all, a = GRU <hidden_size = 4> (x, w, r)
        size = Shape (a)
        h0 = Expand (learned, size)
        y, b = GRU <hidden_size = 4> (x, w, r, , , h0)
      }
    weights: [w, r, learned]
    expect: {refused: start from zeros}
  - name: a layer that runs backwards has no use for the chunk before
    model: |
      g (float[T,1,2] x, float[1,12,2] w, float[1,12,4] r) => (float[T,1,1,4] y) {
        y = GRU <hidden_size = 4, direction = "reverse"> (x, w, r)
      }
    weights: [w, r]
    expect: {refused: run forward}
  - name: a Conv across time would miss the frames of the chunk before
    model: &filtered |
      g (float[1,2,T] x, float[2,2,3] k, float[1,12,2] w, float[1,12,4] r) => (float[T,1,1,4] y) {
        c = Conv <pads = [2, 0]> (x, k)  frames = Transpose <perm = [2, 0, 1]> (c)
        y = GRU <hidden_size = 4> (frames, w, r)
      }
    weights: [k, w, r]
    expect: {refused: c (Conv)}
  - name: unless that is asked for
    model: *filtered
    weights: [k, w, r]
    with: {separate_chunks: true}
    expect: {shapes: {h_in_0: [1, 1, 4]}}
