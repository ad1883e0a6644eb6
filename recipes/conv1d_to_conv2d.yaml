version: 1
description: Replace 1-D Conv and ConvTranspose by 2-D ones of height 1, for NPUs that only take images.
import: [spellings]

steps:
  - rewrite:
      id: conv1d
      match: |
        y = (Op := Conv | ConvTranspose)(x, w, optional(b), **attrs)
      where: rank(w) == 3
      let: |
        # What each attribute says for the new axis. The others, such as group and auto_pad, stay as they are.
        height = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_shape": 1, "output_padding": 0}
        lifted = {key: [height[key]] + attrs[key] if key in height else attrs[key] for key in attrs}
        pads = [0, attrs["pads"][0], 0, attrs["pads"][1]] if "pads" in attrs else None
      replace: |
        w2 = unsqueeze(w, [2]) if is_const(w) and not is_quantized(w) else Unsqueeze(w, axes=[2])
        y = Squeeze(Op(Unsqueeze(x, axes=[2]), w2, b, pads=pads, **lifted), axes=[2])

tests:
  - name: a causal, dilated, grouped Conv of a dynamic length
    opset: [7, 11, 13, 22]
    model: |
      g (float[N,4,T] x, float[6,2,3] w, float[6] b) => (float[N,6,T] y) {
        y = Conv <group = 2, dilations = [2], pads = [4, 0]> (x, w, b)
      }
    weights: [w, b]
    expect: {matches: 1, where: ['nodes("Conv")[0].attr.kernel_shape == [1, 3]']}
  - name: auto_pad at a dynamic length, and a weight that is an input
    model: |
      g (float[1,2,T] x, float[3,2,4] w) => (float[1,3,?] y) { y = Conv <auto_pad = "SAME_LOWER", strides = [2]> (x, w) }
    expect: {matches: 1, ops: {Unsqueeze: 2}}
  - name: ConvTranspose
    model: |
      g (float[1,2,5] x, float[2,3,4] w) => (float[1,3,11] y, float[1,3,10] z) {
        y = ConvTranspose <strides = [2], pads = [1, 1], output_padding = [1]> (x, w)
        z = ConvTranspose <strides = [2], output_shape = [10]> (x, w)
      }
    weights: [w]
    expect: {matches: 2}
  - name: a 2-D Conv stays
    model: |
      g (float[1,2,1,5] x, float[3,2,1,3] w) => (float[1,3,1,3] y) { y = Conv (x, w) }
    weights: [w]
    expect: {unchanged: true}
