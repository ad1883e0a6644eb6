version: 1
description: |
  Move Transposes past elementwise ops until they meet and cancel, as exports from TensorFlow need.
  A Transpose is moved only where that leaves fewer of them. One that only moves axes of size 1 joins a Reshape.
import: [spellings, shaping]

define: |
  def AnyLayout():
      """An op that can work on its operands in any order of their axes."""
      y = (Elementwise | Concat | Pad | Softmax | LogSoftmax)(*_, **_)
      assert opset() >= 13 or not like(producer(y).op_type, "*Softmax")
      return y

  def laid_out(node):
      """The inputs that have a layout; the others are settings."""
      return node.inputs[:1] if node.op_type in ["Clip", "Pad"] else node.inputs

  def is_transposed(x, perm):
      return matches(x, Transpose(_, perm=perm))

  def is_ready(x, perm):
      """Whether an operand is to be had in the other layout for free. A large fill would have to be written out."""
      if not is_const(x):
          return is_transposed(x, perm)
      is_stored = not producer(x) or producer(x).op_type == "Constant" or size(x) <= 1024
      return is_stored and dtype(x) != "string" and not is_quantized(x) and rank(x) <= len(perm)

  def can_follow(xs, perm):
      """Whether these operands are ready, or will be after a few more moves."""
      for step in range(8):
          waiting = [x for x in xs if not is_ready(x, perm)]
          if not waiting or len(waiting) > 8 or not all([matches(x, AnyLayout()) for x in waiting]):
              return not waiting
          xs = [each for x in waiting for each in laid_out(producer(x))]
      return false

  def transposes_saved(start, perm):
      """How many fewer there would be if the one that gives `start` moved on as far as it can, looking a little ahead."""
      saved, seen, front = 1, [start], [start]
      for step in range(16):
          if not front or len(seen) + sum([len(consumers(x)) for x in front]) > 40:
              return saved - len(front)
          passed = []
          for x in front:
              stays = is_output(x)
              for node in consumers(x):
                  y, others = node.outputs[0], [each for each in laid_out(node) if each not in seen]
                  if node.op_type == "Transpose":
                      saved += [perm[axis] for axis in node.attr.perm] == sorted(perm)
                  elif not matches(y, AnyLayout()) or not can_follow(others, perm):
                      stays = true
                  elif y not in seen:
                      saved += len([each for each in others if is_transposed(each, perm) and is_private(each)])
                      seen, passed = seen + [y], passed + [y]
              saved -= stays
          front = passed
      return saved - len(front)

  def untransposed(x, perm):
      if not is_const(x):
          return producer(x).inputs[0]
      return x if size(x) == 1 else cast(transpose(reshape(x, aligned(x, len(perm))), argsort(perm)), dtype(x))

  def keeps_order(x, perm):
      """Whether a Transpose of x moves only axes of size 1."""
      moved = [axis for axis in perm if not same(shape(x)[axis], 1)]
      return moved == sorted(moved)

steps:
  - rewrite:
      - id: transpose-into-reshape
        match: y = Reshaped(Transpose(x, perm=perm))
        let: &target target = reshape_target(x, y)
        where: keeps_order(x, perm) and is_solvable(target, y)
        replace: &reshaped y = Reshape(x, array(target, "int64"))

      - id: reshape-and-transpose
        match: |
          r = Reshaped(x)
          y = Transpose(r, perm=perm)
        let: *target
        where: keeps_order(r, perm) and is_solvable(target, y)
        replace: *reshaped

      # How torch's exporter transposes the keys of an attention.
      - id: transpose-of-merged-batch
        match: |
          rows = Reshape(x, _, **_)
          y = Reshape(Transpose(rows, perm=[0, 2, 1]), _, **_)
        where: same(shape(rows)[1:], shape(x)[-2:]) and same(shape(y), shape(x)[:-2] + reversed(shape(x)[-2:]))
        replace: y = Exchanged(x, rank(x) - 2, rank(x) - 1)

      - id: move-transpose
        repeat: true
        shared: allow
        match: |
          t = Transpose(_, perm=perm)
          y = (Op := _)(t, *_, **attrs) | (Op := _)(_, t, *_, **attrs)
        let: node = producer(y)
        where:
          - matches(y, AnyLayout()) and opset() >= 7
          - all([is_ready(x, perm) for x in laid_out(node)])
          - transposes_saved(t, perm) > 0
        replace: |
          xs = [untransposed(x, perm) for x in laid_out(node)]
          if Op in ["Concat", "Softmax", "LogSoftmax"]:
              moved = Op(*xs, axis=perm[node.attr.axis])
          elif Op == "Pad":
              pads = flatten(reshape(normal(node.attr).pads, [2, -1])[:, argsort(perm)])
              moved = Pad(*xs, pads=pads, mode=node.attr.mode, constant_value=node.attr.constant_value)
          else:
              moved = Op(*xs, *node.inputs[len(xs):], **attrs)
          y = Transpose(moved, perm=perm)

      - id: meeting
        repeat: true
        shared: allow
        match: y = Transpose(Transpose(x, perm=first), perm=second)
        replace: y = Permuted(x, [first[axis] for axis in second])

tests:
  - name: around a Softmax
    model: |
      g (float[1,4,6,5] x) => (float[1,4,6,5] y) {
        t = Transpose <perm = [0, 2, 3, 1]> (x)  s = Softmax (t)  y = Transpose <perm = [0, 3, 1, 2]> (s)
      }
    expect: {ops: {Transpose: 0}}
  - name: a block in NHWC, with a bias, a swish, a padding and a residual
    opset: [7, 10]
    model: |
      g (float[N,2,4,4] x, float[2,2,1,1] w, float[2] b) => (float[N,4,6,4] y) {
        c = Conv (x, w)
        t = Transpose <perm = [0, 2, 3, 1]> (c)
        biased = Sub (b, t)
        gate = Sigmoid (biased)
        swish = Mul (biased, gate)
        skip = Transpose <perm = [0, 2, 3, 1]> (x)
        sum = Add (swish, skip)
        both = Concat <axis = 3> (sum, swish)
        p = Pad <pads = [0, 1, 0, 0, 0, 1, 0, 0]> (both)
        y = Transpose <perm = [0, 3, 1, 2]> (p)
      }
    weights: [w, b]
    expect: {ops: {Transpose: 0}}
  - name: settings that are inputs
    opset: [13, 21]
    model: |
      g (float16[2,3] x) => (float16[2,4] y) <float16 low = {0}, int64[4] pads = {1, 0, 0, 0}> {
        t = Transpose (x)
        c = Clip (t, low)
        p = Pad (c, pads)
        y = Transpose (p)
      }
    expect: {ops: {Transpose: 0}}
  - name: a remainder and a comparison
    model: |
      g (float[2,3] x) => (bool[2,3] y) <float[2] k = {0.5, 0.75}, float least = {0.25}> {
        t = Transpose (x)  rest = Mod <fmod = 1> (t, k)  more = Greater (rest, least)  y = Transpose (more)
      }
    expect: {ops: {Transpose: 0}}
  - name: the heads of one token, and keys that are transposed as matrices
    model: |
      g (float[N,1,8] x, float[2,3,4,5] k) => (float[N,2,1,4] y, float[2,3,5,4] z)
        <int64[4] heads = {0, 1, 2, 4}, int64[3] flat = {-1, 4, 5}, int64[4] back = {2, 3, 5, 4}> {
        r = Reshape (x, heads)
        y = Transpose <perm = [0, 2, 1, 3]> (r)
        rows = Reshape (k, flat)
        t = Transpose <perm = [0, 2, 1]> (rows)
        z = Reshape (t, back)
      }
    expect: {ops: {Transpose: 1, Reshape: 1}}
  - name: Transposes that would not get fewer stay
    model: |
      g (float[2,3] x, float[3,2] other) => (float[3,2] y, float[2,3] z) {
        t = Transpose (x)
        y = Relu (t)
        sum = Add (t, other)
        z = Transpose (sum)
      }
    expect: {unchanged: true}
  - name: an operand in the other layout blocks what comes after it too
    model: |
      g (float[2,3] x, float[3,2] other) => (float[2,3] y) {
        t = Transpose (x)  a = Relu (t)  b = Add (a, other)  c = Mul (b, t)  y = Transpose (c)
      }
    expect: {unchanged: true}
  - name: neither a large fill nor text is turned
    model: |
      g (float[40,50] x, string[2,3] words) => (float[40,50] y, string[2,4] z)
        <int64[2] dims = {50, 40}, string[1,2] more = {"a", "b"}> {
        fill = ConstantOfShape (dims)  t = Transpose (x)  a = Max (t, fill)  y = Transpose (a)
        u = Transpose (words)  all = Concat <axis = 0> (u, more)  z = Transpose (all)
      }
    expect: {unchanged: true}
