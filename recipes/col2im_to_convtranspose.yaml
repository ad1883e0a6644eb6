version: 1
description: Replace Col2Im exactly, for runtimes that lack it.

# Col2Im adds each column of [N, C * K, L] back into an image, where K is the size of a block.
# That is a ConvTranspose with one group for each channel, whose K kernels each hold a single 1.
steps:
  - rewrite:
      id: col2im
      match: |
        y = Col2Im(x, image_shape=image, block_shape=block, dilations=dilations, pads=pads, strides=strides)
      where:
        - is_const(image, block)
        - is_static(shape(x)[1])
        - dtype(x) in ["float32", "float16", "float64"] or (dtype(x) == "bfloat16" and opset() >= 22)
        - is_finite(x)                          # the kernels' zeros would spread an infinity as NaN
      let: |
        n = len(image)
        k = prod(block)
        channels = shape(x)[1] // k
        # How far a block can move along each axis. What the stride leaves over is padded back on.
        room = [image[i] + pads[i] + pads[n + i] - dilations[i] * (block[i] - 1) - 1 for i in range(n)]
        positions = [room[i] // strides[i] + 1 for i in range(n)]
        left_over = [room[i] % strides[i] for i in range(n)]
        one_hot = tile(reshape(eye(k), [k, 1] + block), [channels] + [1] * (n + 1))
      replace: |
        columns = Reshape(x, [0, channels * k] + positions)
        y = ConvTranspose(columns, one_hot, group=channels, kernel_shape=block, dilations=dilations,
                          pads=pads, strides=strides, output_padding=left_over)

tests:
  - name: strides, dilations and uneven pads
    opset: 18
    model: |
      g (float[N,12,12] x) => (float[N,2,7,9] y) <int64[2] image = {7, 9}, int64[2] block = {2, 3}> {
        y = Col2Im <strides = [2, 3], dilations = [2, 1], pads = [1, 0, 2, 2]> (x, image, block)
      }
    expect: {ops: {Col2Im: 0, Reshape: 1, ConvTranspose: 1}, shapes: {y: [N, 2, 7, 9]}}
  - name: three spatial axes
    opset: 18
    model: |
      g (float[1,8,8] x) => (float[1,1,3,3,3] y) <int64[3] image = {3, 3, 3}, int64[3] block = {2, 2, 2}> {
        y = Col2Im (x, image, block)
      }
    expect: {matches: 1}
  - name: an image shape that is an input stays
    opset: 18
    model: |
      g (float[1,4,4] x, int64[2] image) => (float[1,1,H,W] y) <int64[2] block = {2, 2}> {
        y = Col2Im (x, image, block)
      }
    expect: {unchanged: true}
  - name: whole numbers stay, since no ConvTranspose takes them
    opset: 18
    model: |
      g (int32[1,4,4] x) => (int32[1,1,3,3] y) <int64[2] image = {3, 3}, int64[2] block = {2, 2}> {
        y = Col2Im (x, image, block)
      }
    expect: {unchanged: true}
