version: 1
description: Attributes written out, for runtimes that do not know ONNX's defaults, `auto_pad` or negative axes.

steps:
  - rewrite:
      - id: conv-attributes
        match: y = Conv(x, w, optional(b), kernel_shape=kernel, strides=strides, pads=pads, dilations=gaps, group=group)
        replace: y = Conv(x, w, b, kernel_shape=kernel, strides=strides, pads=pads, dilations=gaps, group=group)

      - id: convtranspose-attributes
        match: |
          y = ConvTranspose(x, w, optional(b), auto_pad="NOTSET", kernel_shape=kernel, strides=strides, pads=pads,
                            dilations=gaps, group=group, **attrs)
        replace: |
          y = ConvTranspose(x, w, b, kernel_shape=kernel, strides=strides, pads=pads, dilations=gaps, group=group, **attrs)

      # `auto_pad` and `output_shape` say how much of the whole result stays. An odd pixel to cut goes to the end
      # only for SAME_UPPER. Pixels that are missing are added at the end, as `output_padding` does.
      - id: convtranspose-pads
        match: |
          y = ConvTranspose(x, w, optional(b), auto_pad=mode, output_shape=size, output_padding=extra, kernel_shape=kernel,
                            strides=strides, dilations=gaps, group=group)
        let: |
          extra = extra or [0] * len(kernel)
          whole = [s * (n - 1) + e + (k - 1) * gap + 1 for n, s, e, k, gap in zip(shape(x)[2:], strides, extra, kernel, gaps)]
          cuts = [old - new for old, new in zip(whole, shape(y)[2:])]
        where:
          - size or mode in ["SAME_UPPER", "SAME_LOWER"]
          - is_static(cuts)
          - all([e - cut < s for e, cut, s in zip(extra, cuts, strides) if cut < 0])
        replace: |
          less, more = [max(cut, 0) // 2 for cut in cuts], [(max(cut, 0) + 1) // 2 for cut in cuts]
          y = ConvTranspose(x, w, b, kernel_shape=kernel, strides=strides, dilations=gaps, group=group,
                            pads=less + more if mode == "SAME_UPPER" else more + less,
                            output_padding=[e - min(cut, 0) for e, cut in zip(extra, cuts)])

      - id: conv-with-bias
        match: y = Conv(x, w, **attrs)
        where: '"B" not in attrs and is_static(len(w))'
        replace: y = Conv(x, w, zeros([len(w)]), **attrs)

      - id: pool-attributes
        match: y = (Op := Pool)(x, strides=strides, pads=pads, **attrs)
        where: len(producer(y).outputs) == 1
        replace: y = Op(x, strides=strides, pads=pads, **attrs)

      - id: gemm-attributes
        match: y = Gemm(*xs, alpha=alpha, beta=beta, transA=trans_a, transB=trans_b)
        replace: y = Gemm(*xs, alpha=alpha, beta=beta, transA=trans_a, transB=trans_b)

      - id: axis-attribute
        match: |
          y = normal((Op := Concat | Softmax | LogSoftmax | Gather | Flatten | ArgMax | ArgMin)(*xs, axis=axis, **attrs))
        replace: y = Op(*xs, axis=axis, **attrs)

      - id: reduction-attributes
        match: y = normal((Op := Reduction)(x, axes=axes, keepdims=keep))
        where: axes
        replace: y = Op(x, axes=axes, keepdims=keep)

      - id: split-attributes
        match: "*parts, = normal(Split(x, axis=axis, **_))"
        let: sizes = [shape(part)[axis] for part in parts]
        where: is_static(sizes)
        replace: "*parts, = Split(x, axis=axis, split=sizes)"

      - id: pad-attributes
        match: y = normal(Pad(x, pads=pads, mode=mode, constant_value=fill))
        replace: y = Pad(x, pads=pads, mode=mode, constant_value=fill)

      - id: perm-attribute
        match: y = Transpose(x, perm=perm)
        replace: y = Transpose(x, perm=perm)

      - id: alpha-attribute
        match: y = (Op := LeakyRelu | Elu | Celu | ThresholdedRelu)(x, alpha=alpha)
        replace: y = Op(x, alpha=alpha)

      - id: epsilon-attribute
        match: y = (Op := BatchNormalization | InstanceNormalization | LayerNormalization)(*xs, epsilon=eps, **attrs)
        where: len(producer(y).outputs) == 1
        replace: y = Op(*xs, epsilon=eps, **attrs)

tests:
  - rule: conv-attributes
    model: &conv |
      g (float[1,2,6,6] x, float[3,2,3,3] w) => (float[1,3,3,3] y) { y = Conv <auto_pad = "SAME_LOWER", strides = [2, 2]> (x, w) }
    expect: {where: '["kernel_shape" in n.attr and "auto_pad" not in n.attr for n in nodes()] == [true]'}
  - rule: conv-with-bias
    model: *conv
    expect: {where: 'len(nodes()[0].inputs) == 3'}
  - rule: convtranspose-attributes
    model: g (float[1,2,3,3] x, float[2,3,2,2] w) => (float[1,3,4,4] y) { y = ConvTranspose (x, w) }
    expect: {where: '"kernel_shape" in nodes()[0].attr'}
  - rule: convtranspose-pads
    name: an output_shape that cuts the rows and adds to the columns
    model: |
      g (float[1,2,3,3] x, float[2,3,3,3] w) => (float[1,3,6,8] y) { y = ConvTranspose <strides = [2, 2], output_shape = [6, 8]> (x, w) }
    expect: {where: '[nodes()[0].attr.pads, nodes()[0].attr.output_padding] == [[1, 0, 0, 0], [0, 1]]'}
  - rule: convtranspose-pads
    name: SAME_UPPER at a dynamic size
    model: |
      g (float[1,2,H,W] x, float[2,3,3,4] w) => (float[1,3,?,?] y) { y = ConvTranspose <strides = [2, 2], auto_pad = "SAME_UPPER"> (x, w) }
    expect: {where: 'nodes()[0].attr.pads == [0, 1, 1, 1]'}
  - rule: pool-attributes
    model: g (float[1,2,5,5] x) => (float[1,2,5,5] y) { y = MaxPool <kernel_shape = [2, 2], auto_pad = "SAME_UPPER"> (x) }
    expect: {where: '"pads" in nodes()[0].attr'}
  - rule: pool-attributes
    name: an LpPool
    model: g (float[1,2,5,5] x) => (float[1,2,4,4] y) { y = LpPool <kernel_shape = [2, 2], p = 1> (x) }
    expect: {where: '"pads" in nodes()[0].attr'}
  - rule: gemm-attributes
    model: g (float[2,3] a, float[3,4] b) => (float[2,4] y) { y = Gemm (a, b) }
    expect: {where: '"transB" in nodes()[0].attr'}
  - rule: axis-attribute
    model: g (float[2,3] x) => (float[2,3] y) { y = Softmax (x) }
    expect: {where: 'nodes()[0].attr.axis == 1'}
  - rule: reduction-attributes
    model: g (float[2,3] x) => (float[1,1] y) { y = ReduceMean (x) }
    expect: {where: '"axes" in nodes()[0].attr'}
  - rule: reduction-attributes
    name: a norm
    model: g (float[2,3] x) => (float[1,1] y) { y = ReduceL1 (x) }
    expect: {where: '"axes" in nodes()[0].attr'}
  - rule: split-attributes
    opset: [11, 13]
    model: g (float[2,4] x) => (float[2,2] a, float[2,2] b) { a, b = Split <axis = -1> (x) }
    expect: {where: 'nodes()[0].attr.split == [2, 2]'}
  - rule: pad-attributes
    opset: 18
    model: g (float[2,3] x) => (float[2,5] y) <int64[2] pads = {1, 1}, int64[1] axes = {-1}> { y = Pad (x, pads, , axes) }
    expect: {where: '"axes" not in nodes()[0].attr and "mode" in nodes()[0].attr'}
  - rule: perm-attribute
    model: g (float[2,3] x) => (float[3,2] y) { y = Transpose (x) }
    expect: {where: '"perm" in nodes()[0].attr'}
  - rule: alpha-attribute
    model: g (float[8] x) => (float[8] y) { y = LeakyRelu (x) }
    expect: {where: '"alpha" in nodes()[0].attr'}
  - rule: epsilon-attribute
    model: g (float[2,3,4] x, float[3] k) => (float[2,3,4] y) { y = InstanceNormalization (x, k, k) }
    expect: {where: '"epsilon" in nodes()[0].attr'}
