version: 1
description: |
  Make the state of each LSTM and GRU an input and an output, so that a stream can be fed a chunk at a time.
  The first layer gets `h_in_0` and `h_out_0`, and `c_in_0` and `c_out_0` if it is an LSTM. Feed zeros with the first
  chunk, and then what the chunk before gave. Other layers that look across time, such as a Conv, are not changed.

define: |
  def Zeros():
      """A constant, or one that exporters spread to the batch."""
      z = through(start, Expand | Tile | Slice | Reshape | Unsqueeze | Cast | Identity)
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
let: |
  layers = nodes("LSTM") + nodes("GRU")
  waiting = [node for node in layers if not is_exposed(node)]

steps:
  - require: {where: "layers != []", message: the model has no LSTM or GRU}
  - require:
      where: "[node.label for node in waiting if not can_stream(node)] == []"
      message: each LSTM and GRU has to run forward, and to start from zeros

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
