version: 1
description: The linear models, scalers and tree ensembles of ai.onnx.ml, as scikit-learn's converter writes them, in standard ops.
import: [shaping]

define: |
  def Floats(x):
      assert rank(x) == 2 and dtype(x) != "string"
      return Converted(x, "float32")

  def Transformed(scores, transform):
      assert transform in ["NONE", "LOGISTIC", "SOFTMAX"]
      return Sigmoid(scores) if transform == "LOGISTIC" else Softmax(scores, axis=1) if transform == "SOFTMAX" else scores

  def Linear(x, coefficients, intercepts, n):
      product = MatMul(Floats(x), transpose(reshape(array(coefficients, "float32"), [n, -1])))
      return Add(product, array(intercepts, "float32")) if intercepts else product

  def Labels(scores, labels):
      best = ArgMax(scores, axis=1, keepdims=0)
      return best if labels == range(len(labels)) else Gather(labels, best)

  def places_of(wanted):
      """Where an array of truth values holds."""
      return argsort(where(wanted, 0, size(wanted)) + arange(0, size(wanted)))[:int(sum(cast(wanted, "int64")))]

  def Forest(x, attr, trees, leaves, columns, amounts, width):
      """The sum over the trees. All tests are made at once, and a leaf counts if those on the way to it all lead there."""
      tree_of, id_of = array(attr.nodes_treeids), array(attr.nodes_nodeids)
      order = argsort(tree_of * size(id_of) + id_of)
      root_of = arange(0, size(order)) - take(id_of, order)
      roots = places_of(take(id_of, order) == 0)
      assert all(take(roots, take(tree_of, order)) == root_of), "the trees and their nodes have to be numbered without gaps"
      is_leaf = take(array([mode == "LEAF" for mode in attr.nodes_modes]), order)
      tests, modes = places_of(is_leaf == false), [mode for mode in attr.nodes_modes if mode != "LEAF"]
      assert modes and modes[0] in ["BRANCH_LEQ", "BRANCH_LT"] and modes == modes[:1] * len(modes)

      def of_tests(entries):
          return take(array(entries), take(order, tests))

      read, bounds = Gather(Floats(x), of_tests(attr.nodes_featureids), axis=1), cast(of_tests(attr.nodes_values), "float32")
      holds = Less(read, bounds) if modes[0] == "BRANCH_LT" else LessOrEqual(read, bounds)
      if any(attr.nodes_missing_value_tracks_true or []):
          holds = Or(holds, And(IsNaN(read), of_tests(attr.nodes_missing_value_tracks_true) != 0))
      holds = Cast(holds, to="float32")

      # An edge leads to each node: one from each test if it holds, then one if it fails; and to a root, one that is always taken.
      n = size(tests)
      taken = Pad(Concat(holds, Sub(1, holds), axis=1), pads=[0, 0, 0, 1], constant_value=1.0)
      ends = [of_tests(ids) + take(root_of, tests) for ids in [attr.nodes_truenodeids, attr.nodes_falsenodeids]]
      edge_to, source = argsort(concat(ends + [roots])), concat([tests, tests, roots])
      at, reached = places_of(is_leaf), None
      for _ in range(200):
          edges = take(edge_to, at)
          if min(edges) < 2 * n:
              step = Gather(taken, minimum(edges, 2 * n), axis=1)
              at, reached = take(source, edges), Mul(reached, step) if reached else step
      assert min(take(edge_to, at)) >= 2 * n, "a tree is too deep"

      leaf_number = argsort(concat([places_of(is_leaf), tests]))
      counted = Gather(reached, take(leaf_number, take(roots, array(trees)) + array(leaves)), axis=1)
      shares = where(reshape(array(columns), [-1, 1]) - arange(0, width) == 0, reshape(array(amounts), [-1, 1]), 0.0)
      return MatMul(counted, cast(shares, "float32"))

  def Based(scores, base):
      return Add(scores, array(base, "float32")) if base else scores

steps:
  - rewrite:
      - id: scaler
        match: y = ai.onnx.ml.Scaler(x, offset=offset, scale=scale)
        replace: y = Mul(Sub(Floats(x), array(offset, "float32")), array(scale, "float32"))

      - id: binarizer
        match: y = ai.onnx.ml.Binarizer(x, threshold=threshold)
        where: dtype(x) == "float32"
        replace: y = Cast(Greater(x, threshold), to="float32")

      - id: imputer
        match: y = ai.onnx.ml.Imputer(x, imputed_value_floats=fills, replaced_value_float=missing, replaced_value_int64=_)
        where: dtype(x) == "float32" and abs(missing) != inf
        replace: y = Where(Equal(x, missing) if isfinite(missing) else IsNaN(x), array(fills, "float32"), x)

      # A row of zeros stays.
      - id: normalizer
        match: y = ai.onnx.ml.Normalizer(x, norm=norm)
        replace: |
          row = Floats(x)
          if norm == "MAX":
              peak = ReduceMax(row, axes=[1])
              y = Div(row, Where(Equal(peak, 0), 1, peak))
          else:
              total = Max(ReduceSum(Abs(row) if norm == "L1" else Mul(row, row), axes=[1]), 1.2e-38)
              y = Div(row, total if norm == "L1" else Sqrt(total))

      - id: feature-extractor
        match: y = ai.onnx.ml.ArrayFeatureExtractor(x, indices)
        replace: |
          found = Gather(x, Reshape(indices, [-1]), axis=rank(x) - 1)
          y = found if rank(x) > 1 else Reshape(found, [1, -1])

      - id: linear-regressor
        match: y = ai.onnx.ml.LinearRegressor(x, coefficients=w, intercepts=b, targets=n)
        replace: y = Linear(x, w, b, n)

      - id: linear-classifier
        match: |
          label, p = ai.onnx.ml.LinearClassifier(x, coefficients=w, intercepts=b, classlabels_ints=numbers,
                                                 classlabels_strings=words, post_transform=transform, multi_class=_)
        where: len(b) == len(numbers or words) > 1
        replace: |
          scores = Linear(x, w, b, len(b))
          label, p = Labels(scores, numbers or words), Transformed(scores, transform)

      - id: tree-regressor
        match: y = ai.onnx.ml.TreeEnsembleRegressor(x, aggregate_function=how, post_transform="NONE", **_)
        let: attr = producer(y).attr
        where: how in ["SUM", "AVERAGE"] and attr.nodes_values and attr.target_weights and "base_values_as_tensor" not in attr
        replace: |
          total = Forest(x, attr, attr.target_treeids, attr.target_nodeids, attr.target_ids, attr.target_weights, attr.n_targets)
          y = Based(total if how == "SUM" else Div(total, max(attr.nodes_treeids) + 1), attr.base_values)

      # Of two classes, the trees may score only the second: by its share of the votes, or else by its log odds.
      - id: tree-classifier
        match: label, p = ai.onnx.ml.TreeEnsembleClassifier(x, post_transform=transform, **_)
        let: |
          attr = producer(p).attr
          labels = attr.classlabels_int64s or attr.classlabels_strings
          is_binary, are_votes = len(labels) == 2 and min(attr.class_ids) == max(attr.class_ids), min(attr.class_weights) >= 0
        where:
          - attr.nodes_values and attr.class_weights and "base_values_as_tensor" not in attr
          - not is_binary or (len(attr.base_values or []) <= 1 and transform == ("NONE" if are_votes else "LOGISTIC"))
        replace: |
          columns, width = [[0] * len(attr.class_ids), 1] if is_binary else [attr.class_ids, len(labels)]
          scores = Based(Forest(x, attr, attr.class_treeids, attr.class_nodeids, columns, attr.class_weights, width), attr.base_values)
          if is_binary:
              scores = Concat(Sub(1 if are_votes else 0, scores), scores, axis=1)
          label, p = Labels(scores, labels), Transformed(scores, transform)

tests:
  - rule: scaler
    model: g (float[N,2] x) => (float[N,2] y) { y = ai.onnx.ml.Scaler <offset = [1.0, -2.0], scale = [0.5, 3.0]> (x) }
  - rule: binarizer
    model: g (float[N,2] x) => (float[N,2] y) { y = ai.onnx.ml.Binarizer <threshold = 0.5> (x) }
  - rule: imputer
    model: |
      g (float[N,2] x) => (float[N,2] y) {
        root = Sqrt (x)  y = ai.onnx.ml.Imputer <imputed_value_floats = [3.0, 4.0], replaced_value_float = nan> (root)
      }
  - rule: normalizer
    model: |
      g (float[N,3] x) => (float[N,3] a, float[N,3] b, float[N,3] c) {
        a = ai.onnx.ml.Normalizer <norm = "L1"> (x)  b = ai.onnx.ml.Normalizer <norm = "L2"> (x)  c = ai.onnx.ml.Normalizer (x)
      }
    expect: {matches: 3}
  - rule: feature-extractor
    model: g (float[N,4] x) => (float[N,2] y) <int64[2] i = {3, 1}> { y = ai.onnx.ml.ArrayFeatureExtractor (x, i) }
  - rule: linear-regressor
    model: |
      g (float[N,2] x) => (float[N,1] y) { y = ai.onnx.ml.LinearRegressor <coefficients = [1.0, -2.0], intercepts = [0.5]> (x) }
  - rule: linear-classifier
    model: |
      g (float[N,2] x) => (string[N] label, float[N,2] p) {
        label, p = ai.onnx.ml.LinearClassifier <classlabels_strings = ["no", "yes"], coefficients = [1.0, 2.0, -1.0, 0.5],
          intercepts = [0.5, -0.5], post_transform = "SOFTMAX"> (x)
      }
  - rule: tree-regressor
    model: |
      g (float[N,2] x) => (float[N,1] y) {
        y = ai.onnx.ml.TreeEnsembleRegressor <n_targets = 1, base_values = [0.25], nodes_treeids = [0, 0, 0, 0, 0, 1],
          nodes_nodeids = [0, 1, 2, 3, 4, 0], nodes_modes = ["BRANCH_LEQ", "LEAF", "BRANCH_LEQ", "LEAF", "LEAF", "LEAF"],
          nodes_featureids = [0, 0, 1, 0, 0, 0], nodes_values = [0.0, 0.0, 0.5, 0.0, 0.0, 0.0],
          nodes_truenodeids = [1, 0, 3, 0, 0, 0], nodes_falsenodeids = [2, 0, 4, 0, 0, 0], target_treeids = [0, 0, 0, 1],
          target_nodeids = [1, 3, 4, 0], target_ids = [0, 0, 0, 0], target_weights = [1.0, 2.0, 4.0, 8.0]> (x)
      }
    inputs: {x: [[0, 9], [1, 0.5], [1, 1]]}
    expect: {outputs: {y: [[9.25], [10.25], [12.25]]}}
  - rule: tree-classifier
    model: |
      g (float[N,2] x) => (int64[N] label, float[N,2] p) {
        label, p = ai.onnx.ml.TreeEnsembleClassifier <classlabels_int64s = [0, 1], post_transform = "LOGISTIC",
          nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_modes = ["BRANCH_LT", "LEAF", "LEAF"],
          nodes_featureids = [1, 0, 0], nodes_values = [0.25, 0.0, 0.0], nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0],
          class_treeids = [0, 0], class_nodeids = [1, 2], class_ids = [0, 0], class_weights = [-1.5, 2.0]> (x)
      }
