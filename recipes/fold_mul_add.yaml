version: 1
description: Fold a constant Mul or Add, with one value for each channel, into the Conv before it.
import: [spellings]

define: |
  def is_per_channel(k, w):
      sizes = [1] * (rank(w) - rank(k)) + shape(k)        # as it broadcasts
      return rank(k) <= rank(w) and size(k) == sizes[1] and sizes[1] in [1, shape(w)[0]]

steps:
  - rewrite:
      - id: conv-mul
        match: |
          c = Conv(x, w, optional(b), **attrs)
          y = Mul(c, k)
        let: |
          w2 = scaled_filters(w, k)
          b2 = b * flatten(k) if b else None
          limit = 65504 if dtype(w) == "float16" else 3e38
        where:
          - is_const(w, b, k) and is_per_channel(k, w)
          - all([op in ["Constant", "Identity"] for op in ops_before(w)])     # a computed one would be written out in full
          - all(abs(w2) <= limit) and all(abs(default(b2, 0)) <= limit)
        replace: y = Conv(x, w2, b2, **attrs)

      - id: conv-add
        match: |
          c = Conv(x, w, optional(b), **attrs)
          y = Add(c, k)
        where:
          - is_const(b, k) and is_per_channel(k, w)
          - not is_quantized(b) and not is_quantized(k)
        replace: y = Conv(x, w, broadcast_to(default(b, 0) + flatten(k), shape(w)[:1]), **attrs)
    repeat: true

tests:
  - name: a scale, a shift and a scalar, behind a grouped Conv
    opset: [7, 13, 22]
    model: |
      g (float[N,2,4,4] x, float[4,1,3,3] w, float[4,1,1] k, float[1,4,1,1] t, float s) => (float[N,4,2,2] y) {
        c = Conv <group = 2> (x, w)
        m = Mul (k, c)
        a = Add (m, t)
        y = Mul (a, s)
      }
    weights: [w, k, t, s]
    expect: {ops: {Conv: 1, Mul: 0, Add: 0}}
  - name: a scalar joins the bias of each channel
    model: |
      g (float[1,2,4] x, float[3,2,1] w, float[1] k) => (float[1,3,4] y) {
        c = Conv (x, w)
        y = Add (c, k)
      }
    weights: [w, k]
    expect: {matches: 1}
  - name: a list runs along the width, however many channels there are
    model: |
      g (float[1,2,4,4] x, float[4,2,1,1] w, float[4] k) => (float[1,4,4,4] y) {
        c = Conv (x, w)
        y = Mul (c, k)
      }
    weights: [w, k]
    expect: {unchanged: true}
  - name: a constant that makes more channels stays
    model: |
      g (float[1,2,4] x, float[1,2,1] w, float[3,1] k) => (float[1,3,4] y) {
        c = Conv (x, w)
        y = Add (c, k)
      }
    weights: [w, k]
    expect: {unchanged: true}
  - name: a quantized weight stays quantized
    model: |
      g (float[1,1,4] x) => (float[1,2,4] y) <int8[2,1,1] q = {3, -5}, float scale = {0.1}, float k = {2}> {
        w = DequantizeLinear (q, scale)
        c = Conv (x, w)
        y = Mul (c, k)
      }
    expect: {unchanged: true}
