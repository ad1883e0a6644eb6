version: 1
description: |
  Say that pools are adaptive: they keep their number of cells at a new size, and not their window.
  Exporters write down the window for one size. At the old size the results stay.
params:
  pools:
    type: list
    default: null
    help: "The names of their results. Default: each AveragePool that tiles its input, but a lone 2x2 one."

# Cell i of m covers the positions from floor(i * n / m) to ceil((i + 1) * n / m), as in torch.
define: |
  def Cells(x, m, averages):
      """Pools the last axis, and moves it to the front of the spatial ones."""
      n = Gather(Shape(x), rank(x) - 1)
      i, j = reshape(arange(0, m), [-1, 1]), Range(0, n, 1)
      inside = And(Greater(Mul(Add(j, 1), m), Mul(n, i)), Less(Mul(j, m), Mul(n, i + 1)))
      if averages:
          shares = Cast(inside, to=dtype(x))
          y = MatMul(x, Transpose(Div(shares, ReduceSum(shares, axes=[1]))))
      else:
          y = ReduceMax(Where(inside, Unsqueeze(x, axes=[-2]), -inf), axes=[-1], keepdims=0)
      return Transpose(y, perm=[0, 1, rank(x) - 1] + range(2, rank(x) - 1))

  def is_likely(x, kernel):
      """The pools of a pyramid share their input. Those that are replaced already read its Shape."""
      return max(kernel) != 2 or sum([node.op_type in ["AveragePool", "Shape"] for node in consumers(x)]) > 1

steps:
  - rewrite:
      id: adaptive
      match: y = (Op := AveragePool | MaxPool)(x, kernel_shape=kernel, strides=kernel, count_include_pad=_)
      where:
        - shape(x)[2:] == [cells * k for cells, k in zip(shape(y)[2:], kernel)]
        - name(y) in [str(each) for each in pools] if pools else Op == "AveragePool" and is_likely(x, kernel)
      opset: {min: 11}
      replace: |
        t = x
        for cells in reversed(shape(y)[2:]):
            t = Cells(t, cells, Op == "AveragePool")
        y = t

tests:
  - name: a pyramid
    opset: [9, 18]
    model: &pyramid |
      g (float[1,2,6,6] x) => (float[1,2,2,2] a, float[1,2,3,3] b, float[1,2,3,1] c) {
        a = AveragePool <kernel_shape = [3, 3], strides = [3, 3]> (x)
        b = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (x)
        c = MaxPool <kernel_shape = [2, 6], strides = [2, 6]> (x)
      }
    expect: {ops: {AveragePool: 0, MaxPool: 1}}
  - name: by name
    model: *pyramid
    with: {pools: [c]}
    expect: {ops: {AveragePool: 2, MaxPool: 0}}
  - name: a step between two stages
    model: |
      g (float[1,2,4,4] x) => (float[1,2,2,2] y) { y = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (x) }
    expect: {unchanged: true}
