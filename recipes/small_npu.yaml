version: 1
description: |
  A template for your own chip: 25 ops, static shapes, rank 4 at most, kernels up to 7, and Softmax on the last axis.
  The limits are made up, though typical. Copy the file, and put in those of your vendor's manual.

# You say what the chip accepts. Whatever does not fit is replaced by exact rules from the `lowerings` library.
# To see what does not fit, and write nothing:  onnxrecipe explain small_npu model.onnx
steps:
  - target:
      opset: {min: 13, max: 17}         # a model outside this range is converted

      # What has to hold for every tensor that is no weight. `static_shapes` pins a model's dynamic dims.
      tensors:
        - is_static(x)
        - rank(x) <= 4

      # An op with nothing after it is accepted in any form. `where` holds conditions on `attr`, which has the node's
      # attributes and inputs by their ONNX names, with their defaults.
      ops:
        Conv:
          where:
            - rank(attr.X) == 4 and is_const(attr.W, attr.B)
            - max(attr.kernel_shape) <= 7
        MaxPool: &small_window
          where: max(attr.kernel_shape) <= 7
        AveragePool: *small_window
        GlobalAveragePool:
        MatMul:
        Resize:
          where: attr.mode == "nearest"

        Add:
        Sub:
        Mul:
        Div:
        Sqrt:
        Exp:
        Erf:
        ReduceMean:

        Relu:
        LeakyRelu:
        Clip:
        Sigmoid:
        Tanh:
        Softmax:
          where: attr.axis in [-1, rank(attr.input) - 1]

        Reshape:
          where: is_const(attr.shape)
        Transpose:
        Concat:
        Slice:
          where: is_const(attr.starts, attr.ends) and max(attr.steps) == 1
        Pad:
          where: attr.mode == "constant"

      # using: [./ours.yaml, lowerings]   # your own rules, which then come first
      # approximate: true                 # admits rules that state a tolerance, such as Tanh for Erf
      # otherwise: keep                   # leaves what cannot fit, as for a fallback to the CPU

tests:
  - name: a channel shuffle, a large pool and a Softmax over the channels
    model: |
      g (float[1,6,12,12] x) => (float[1,6,12,12] y) <int64[5] groups = {1, 2, 3, 12, 12}, int64[4] back = {1, 6, 12, 12}> {
        split = Reshape (x, groups)
        mixed = Transpose <perm = [0, 2, 1, 3, 4]> (split)
        shuffled = Reshape (mixed, back)
        pooled = MaxPool <kernel_shape = [9, 9], pads = [4, 4, 4, 4]> (shuffled)
        y = Softmax <axis = 1> (pooled)
      }
    expect: {ops: {MaxPool: 2, Transpose: 3}}
  - name: a model that fits is left alone
    model: g (float[1,8] x) => (float[1,8] y) { y = Softmax (x) }
    expect: {unchanged: true}
  - name: no rule makes a cosine
    model: g (float[1,8] x) => (float[1,8] y) { y = Cos (x) }
    expect: {refused: "Cos, 1 node"}
