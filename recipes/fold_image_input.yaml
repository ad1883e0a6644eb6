version: 1
description: |
  Let a model take plain pixels on a chip that has no Cast or Gather, by folding their scaling into the first Convs.
  The input keeps its type and layout. Feed it 0..255, and the network gets (pixel / divide_by - mean) / std.
  A Conv that pads with zeros cannot take in a mean exactly. That is refused, unless `fold_mean` is false.
once: true
import: [spellings, shaping, images]
params:
  input: {type: str, default: null, help: "The image input, if the model has several."}
  image_order: {type: str, default: rgb, choices: [rgb, bgr], help: The channels as you will feed them. OpenCV has bgr.}
  network_order: {type: str, default: rgb, choices: [rgb, bgr], help: The channels as the network was trained on them.}
  divide_by: {type: float, default: 255, help: "Comes first: 255 scales pixels to 0..1, and 1 leaves them at 0..255."}
  mean: {type: list, default: [0], help: "Subtracted next. One number, or one for each channel in network_order."}
  std: {type: list, default: [1], help: "Divided by last. One number, or one for each channel in network_order."}
  layout: {type: str, default: null, choices: [nchw, nhwc], help: "The network's, if the graph does not show it."}
  fold_mean: {type: bool, default: true, help: "false leaves one Sub for the mean, which is exact at a padded border."}

# The scaling goes in as one node, and moves on by rules that keep the results, so that each step of it is checked.
ops:
  onnxrecipe.Pixels:
    description: Along `axis`, channel i is x[order[i]] * factor[i] + shift[i].
    inputs: [x]
    attributes: {axis: 1, order: [0], factor: [1.0], shift: [0.0]}
    body: |
      dims = [-1] + [1] * (3 - axis)
      t = Gather(Cast(x, to="float32"), order, axis=axis)
      y = Cast(Add(Mul(t, reshape(factor, dims)), reshape(shift, dims)), to=dtype(x))
let: |
  image = tensor(input) or inputs[0]
  readers = [node for scaling in nodes("onnxrecipe.Pixels") for node in consumers(scaling.outputs[0])]
  at_border = [node.name or node.label for node in readers
               if node.op_type in ["Conv", "Pad"] and any(producer(node.inputs[0]).attr.shift)]

steps:
  - require:
      where: dtype(image) in ["float32", "float16"] and is_image(image, layout)
      message: the input has to be float images of 1 or 3 channels, [N, C, H, W] or [N, H, W, C]; `input` picks one
  - require:
      where: can_scale(image, divide_by, mean, std, layout)
      message: the pixels cannot be scaled like this

  - prepend:
      input: $input
      nodes: |
        axis = channel_axis(y, layout)
        order = range(shape(y)[axis]) if image_order == network_order else reversed(range(shape(y)[axis]))
        offset = ones([len(order)], "float64") * mean * divide_by
        factor = ones([len(order)], "float64") / std / divide_by
        t = x if fold_mean or not any(mean) else Sub(x, reshape(take(offset, order, 0), [-1] + [1] * (3 - axis)))
        y = onnxrecipe.Pixels(t, axis=axis, order=order, factor=factor, shift=-offset * factor * int(fold_mean))
  - rewrite:
      - id: past-a-frame                # and past all else that treats each channel alike
        shared: allow
        match: |
          p = onnxrecipe.Pixels(x, axis=axis, shift=shift, **scaling)
          y = (Op := Slice | Pad | Resize | Cast | Identity)(p, **attrs)
        where:
          - same(shape(y)[axis], shape(x)[axis]) and dtype(y) in ["float32", "float16"]
          - Op != "Slice" or normal(producer(y).attr).steps[axis] == 1
          - >-
            Op != "Pad" or producer(y).attr.mode != "constant"
            or (matches(y, Pad(_, constant_value=0, **_)) and not any(shift))
        replace: y = onnxrecipe.Pixels(Op(x, **attrs), axis=axis, shift=shift, **scaling)
      - id: past-own-scaling
        shared: allow
        match: |
          p = onnxrecipe.Pixels(x, axis=axis, order=order, factor=factor, shift=shift)
          y = (Op := Mul | Div | Add | Sub)(p, k)
        where:
          - is_const(k) and not is_quantized(k) and rank(k) <= 4 and all(array(factor) != 0)
          - size(k) == 1 or aligned(k, 4)[axis] == size(k) == len(order)
        replace: |
          c = flatten(k) * ones([len(order)])
          if Op in ["Mul", "Div"]:
              factor, shift = [each * (c if Op == "Mul" else 1 / c) for each in [factor, shift]]
          else:                         # the node stays, since a border may need it
              x = Op(x, reshape(take(c / factor, argsort(order), 0), [-1] + [1] * (3 - axis)))
          y = onnxrecipe.Pixels(x, axis=axis, order=order, factor=factor, shift=shift)
      - id: past-transpose
        shared: allow
        match: y = Transpose(onnxrecipe.Pixels(x, axis=axis, **scaling), perm=perm)
        replace: y = onnxrecipe.Pixels(Transpose(x, perm=perm), axis=index(perm, axis), **scaling)
      - id: past-focus
        shared: allow
        match: y = normal(Concat(*onnxrecipe.Pixels(each(xs), axis=1, order=order, factor=factor, shift=shift), axis=1))
        replace: |
          y = onnxrecipe.Pixels(Concat(*xs, axis=1), order=[i * len(order) + c for i in range(len(xs)) for c in order],
                                factor=factor * len(xs), shift=shift * len(xs))
      - id: past-shape
        shared: allow
        match: y = Shape(onnxrecipe.Pixels(x, **_), **attrs)
        replace: y = Shape(x, **attrs)
      - id: into-conv
        shared: allow
        match: |
          p = onnxrecipe.Pixels(x, axis=1, order=order, factor=factor, shift=shift)
          y = Conv(p, w, optional(b), group=group, **attrs)
        where:
          - is_const(w, b) and not is_quantized(w) and not is_quantized(b)
          - not any(shift) or not any(producer(y).attr.pads)
        let: |
          filters, width = shape(w)[:2]
          # For each filter, the channels that it reads.
          read = reshape(arange(0, filters, 1) // (filters // group) * width, [-1, 1]) + arange(0, width, 1)
          w2 = w * unsqueeze(take(factor, read, 0), [2, 3])
          b2 = default(b, 0) + sum(reshape(w * unsqueeze(take(shift, read, 0), [2, 3]), [filters, -1]), axis=1)
        replace: |
          if order != sorted(order):    # channels may leave their group, so each filter gets all, the others with zeros
              places = take(eye(len(order)), take(order, read, 0), 0)
              w2 = transpose(places, [0, 2, 1]) @ reshape(w2, [filters, width, -1])
              w2 = reshape(w2, [filters, -1, *shape(w)[2:]])
          y = Conv(x, w2, b2 if b or any(shift) else None, group=group if order == sorted(order) else 1, **attrs)
    repeat: true

  - require:
      where: |
        not any([like(node.op_type, "*Quantize*") for node in readers])
        not any([is_quantized(x) for node in readers for x in node.inputs])
      message: the first layer is quantized, so its weights are fixed; apply this to the float model, and quantize that
  - require:
      where: not at_border
      message: >-
        f"{at_border[0]} pads the image with zeros, which have no mean to take off, so the border would be wrong;
        add --set fold_mean=false, which leaves one Sub"
  - require:
      where: not nodes("onnxrecipe.Pixels")
      message: >-
        f"the image reaches {join([node.op_type for node in readers], ', ') or 'an output'} and not only Convs with
        constant weights; `image_input` puts the scaling into nodes instead"

tests:
  - name: order, mean and scale go into a Conv without a bias
    opset: [7, 21]
    model: |
      g (float[N,3,H,W] x) => (float[N,1,H,W] y) <float[1,3,1,1] w = {1, 10, 100}> { y = Conv (x, w) }
    with: &scaling {image_order: bgr, divide_by: 1, mean: [100, 10, 1], std: [50, 5, 1]}
    inputs: &pixel {x: [[[[5]], [[25]], [[200]]]]}
    expect: {ops: {Conv: 1, Gather: 0, Sub: 0, Mul: 0}, outputs: {y: [[[[432]]]]}}
  - name: a padded border is refused
    model: &padded |
      g (float[1,3,1,1] x) => (float[1,3,1,2] y) <float[3,1,1,1] w = {1, 10, 100}> {
        y = Conv <group = 3, pads = [0, 0, 0, 1]> (x, w)
      }
    with: *scaling
    expect: {refused: fold_mean=false}
  - name: and is exact behind a Sub, for a depthwise Conv too
    model: *padded
    with: {<<: *scaling, fold_mean: false}
    inputs: *pixel
    expect: {ops: {Sub: 1, Conv: 1}, outputs: {y: [[[[2, 0]], [[30, 0]], [[400, 0]]]]}}
  - name: channels last, a Pad, Slices and two Convs, in float16
    model: |
      g (float16[1,4,4,3] x, float16[2,6,1,1] w, float16[2,3,3,3] v) => (float16[1,2,3,6] y, float16[1,2,2,2] z)
        <int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}, int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2},
         int64[1] end = {6}> {
        t = Transpose <perm = [0, 3, 1, 2]> (x)
        p = Pad (t, pads)
        even = Slice (p, i0, end, i2, i2)
        odd = Slice (p, i1, end, i2, i2)
        focus = Concat <axis = 1> (even, odd)
        y = Conv (focus, w)
        z = Conv (t, v)
      }
    weights: [w, v]
    with: {network_order: bgr}
    expect: {matches: {into-conv: 2}}
  - name: the model's own mean and scale
    model: |
      g (float[1,3,1,1] x) => (float[1,1,1,1] y) <float[3,1,1] k = {1, 2, 4}, float[1,3,1,1] w = {1, 10, 100}> {
        s = Sub (x, k)
        d = Div (s, k)
        y = Conv (d, w)
      }
    with: *scaling
    inputs: *pixel
    expect: {ops: {Sub: 1, Div: 0}, outputs: {y: [[[[6]]]]}}
  - name: a quantized first layer
    model: |
      g (float[1,1,2,2] x) => (float[1,1,2,2] y) <int8[1,1,1,1] q = {3}, float scale = {0.1}> {
        w = DequantizeLinear (q, scale)
        y = Conv (x, w)
      }
    expect: {refused: the first layer is quantized}
  - name: an image that goes past the Conv
    model: |
      g (float[1,1,2,2] x) => (float[1,1,2,2] y) <float[1,1,1,1] w = {2}> {
        c = Conv (x, w)
        y = Add (c, x)
      }
    expect: {refused: reaches Add}
  - name: a model that scales its pixels itself
    model: |
      g (float[1,1,2,2] x) => (float[1,1,2,2] y) <float k = {0.0039215}, float[1,1,1,1] w = {2}> {
        s = Mul (k, x)
        y = Conv (s, w)
      }
    expect: {refused: --set divide_by=1}
