version: 1
description: |
  Unroll each LSTM, GRU and RNN of a known length into MatMuls and activations, for chips that lack them.
  It takes up to 512 steps, counting both directions. The batch may be dynamic; static_shapes pins a dynamic length.
import: [shaping, spellings]

# Time is the first axis throughout, so a state is [1, batch, hidden]. It is None while it is still 0.
define: |
  def LstmStep(gates, h, c, r, peepholes):
      i, o, f, g = Split(Plus(gates, h and MatMul(h, r)), axis=2)
      if peepholes and c:
          i, f = Add(i, Mul(c, peepholes[0])), Add(f, Mul(c, peepholes[2]))
      c = Plus(Mul(Sigmoid(i), Tanh(g)), c and Mul(Sigmoid(f), c))
      return Mul(Sigmoid(Plus(o, peepholes and Mul(c, peepholes[1]))), Tanh(c)), c

  def GruStep(gates, h, r, bias, resets_last):
      z, reset, candidate = Split(gates, axis=2)
      z = Sigmoid(Plus(z, h and MatMul(h, r[0])))
      reset = Sigmoid(Plus(reset, h and MatMul(h, r[1])))
      recurrent = Add(MatMul(h if resets_last else Mul(reset, h), r[2]), bias) if h else bias
      candidate = Tanh(Add(candidate, Mul(reset, recurrent) if resets_last else recurrent))
      return Plus(Mul(Sub(1, z), candidate), h and Mul(z, h))

  def Swapped(x, layout):
      """With layout 1, the batch comes first."""
      return Transpose(x, perm=[1, 0, 2]) if layout else x

  def Gates(x, w, bias):
      """What the input gives at each step, in one product."""
      *steps, = Split(Add(MatMul(x, transpose(w)), bias), axis=0, split=[1] * len(x))
      return steps

  def Start(states, d, layout):
      return states and Gather(Swapped(states, layout), [d], axis=0)

  def Joined(parts, axis):
      return Concat(*parts, axis=axis) if len(parts) > 1 else parts[0]

  def Results(outs, runs, ends, layout):
      """From all states of each direction, and the last ones. An output that nothing reads gets no nodes."""
      y = Joined([Unsqueeze(Joined(run, 0), axes=[1]) for run in runs], 1)
      new = [Transpose(y, perm=[2, 0, 1, 3]) if layout else y] + [Swapped(Joined(end, 0), layout) for end in zip(*ends)]
      return [old if old and not (consumers(old) or is_output(old)) else each for old, each in zip(outs, new)]

  def senses(direction):
      return {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}[direction]

steps:
  - rewrite:
      - id: lstm
        match: |
          *outs, = LSTM(x, w, r, optional(b), optional(lengths), optional(h0), optional(c0), optional(p),
                        direction=direction, layout=layout, activations=activations, hidden_size=_)
        where:
          - &weights is_const(w, r, b) and not any([is_quantized(each) for each in [w, r]])
          - &length 0 < shape(x)[layout] * len(w) <= 512 and (not lengths or all(lengths == shape(x)[layout]))
          - is_const(p) and activations in [None, ["Sigmoid", "Tanh", "Tanh"] * len(w)]
        replace: |
          xs, runs, ends = Swapped(x, layout), [], []
          for d, sense in enumerate(senses(direction)):
              bias = sum(reshape(b[d], [2, -1]), axis=0) if b else 0
              recurrence, peepholes = transpose(r[d]), p and list(reshape(p[d], [3, -1]))
              h, c, run = Start(h0, d, layout), Start(c0, d, layout), []
              for gates in Gates(xs, w[d], bias)[::sense]:
                  h, c = LstmStep(gates, h, c, recurrence, peepholes)
                  run += [h]
              runs, ends = runs + [run[::sense]], ends + [[h, c]]
          outs = Results(outs, runs, ends, layout)

      - id: gru
        match: |
          *outs, = GRU(x, w, r, optional(b), optional(lengths), optional(h0), linear_before_reset=resets_last,
                       direction=direction, layout=layout, activations=activations, hidden_size=_)
        where:
          - *weights
          - *length
          - activations in [None, ["Sigmoid", "Tanh"] * len(w)]
        replace: |
          xs, runs, ends, n = Swapped(x, layout), [], [], shape(r)[2]
          for d, sense in enumerate(senses(direction)):
              # The candidate's recurrent bias stays apart, since the reset may apply to it.
              own, recurrent = reshape(b[d], [2, -1]) if b else zeros([2, 3 * n])
              bias, apart = own + pad(recurrent[:2 * n], [0, n]), recurrent[2 * n:]
              recurrence = list(transpose(reshape(r[d], [3, n, n]), [0, 2, 1]))
              h, run = Start(h0, d, layout), []
              for gates in Gates(xs, w[d], bias)[::sense]:
                  h = GruStep(gates, h, recurrence, apart, resets_last)
                  run += [h]
              runs, ends = runs + [run[::sense]], ends + [[h]]
          outs = Results(outs, runs, ends, layout)

      - id: rnn
        match: |
          *outs, = RNN(x, w, r, optional(b), optional(lengths), optional(h0), direction=direction, layout=layout,
                       activations=activations, hidden_size=_)
        where:
          - *weights
          - *length
          - all([name in ["Tanh", "Relu"] for name in activations])
        replace: |
          xs, runs, ends = Swapped(x, layout), [], []
          for d, sense in enumerate(senses(direction)):
              h, run, recurrence = Start(h0, d, layout), [], transpose(r[d])
              for gates in Gates(xs, w[d], sum(reshape(b[d], [2, -1]), axis=0) if b else 0)[::sense]:
                  total = Plus(gates, h and MatMul(h, recurrence))
                  h = Tanh(total) if activations[d] == "Tanh" else Relu(total)
                  run += [h]
              runs, ends = runs + [run[::sense]], ends + [[h]]
          outs = Results(outs, runs, ends, layout)

  - require:
      where: |
        [node.label for node in nodes("LSTM") + nodes("GRU") + nodes("RNN")] == []
      message: a recurrent layer cannot be unrolled, as for a dynamic length; `onnxrecipe explain` gives the reason

tests:
  - name: a plain RNN
    model: |
      g (float[3,N,2] x, float[2,4,2] w, float[2,4,4] r, float[2,8] b) => (float[3,2,N,4] y) {
        y = RNN <hidden_size = 4, direction = "bidirectional", activations = ["Tanh", "Relu"]> (x, w, r, b)
      }
    weights: [w, r, b]
    expect: {ops: {RNN: 0}}
  - name: an LSTM as torch exports it
    opset: [9, 14, 22]
    model: |
      g (float[3,N,2] x, float[1,16,2] w, float[1,16,4] r, float[1,32] b) => (float[3,1,N,4] y) {
        y, h, c = LSTM <hidden_size = 4> (x, w, r, b)
      }
    weights: [w, r, b]
    expect: {ops: {LSTM: 0, MatMul: 3, Concat: 1}}
  - name: both directions, with initial states and peepholes
    model: |
      g (float[3,2,2] x, float[2,16,2] w, float[2,16,4] r, float[2,32] b, float[2,2,4] h0, float[2,2,4] c0, float[2,12] p)
        => (float[3,2,2,4] y, float[2,2,4] h, float[2,2,4] c) {
        y, h, c = LSTM <hidden_size = 4, direction = "bidirectional"> (x, w, r, b, , h0, c0, p)
      }
    weights: [w, r, b, p]
    expect: {ops: {LSTM: 0}}
  - name: GRUs that reset before and after the product
    model: |
      g (float[3,N,2] x, float[1,12,2] w, float[1,12,4] r, float[1,24] b, float[1,N,4] h0)
        => (float[3,1,N,4] y, float[1,N,4] h) {
        y = GRU <hidden_size = 4, direction = "reverse", linear_before_reset = 1> (x, w, r, b)
        all, h = GRU <hidden_size = 4> (x, w, r, b, , h0)
      }
    weights: [w, r, b]
    expect: {matches: {gru: 2}}
  - name: a dynamic length
    model: |
      g (float[T,1,2] x, float[1,16,2] w, float[1,16,4] r) => (float[T,1,1,4] y) { y = LSTM <hidden_size = 4> (x, w, r) }
    weights: [w, r]
    expect: {refused: cannot be unrolled}
