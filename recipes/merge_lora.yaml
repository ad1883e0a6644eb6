version: 1
description: |
  Merge a LoRA adapter that PEFT saved into the weights of a model that torch exported.
  Layers are found by the module paths that the export records, so merge before you quantize or optimize.
  Either every array of the adapter finds its layer, or nothing is written.
params:
  adapter: {type: str, help: The path of adapter_model.safetensors.}
  alpha: {type: float, help: "`lora_alpha` in adapter_config.json. An `alpha_pattern` is not supported."}
  rslora: {type: bool, default: false, help: "`use_rslora` in adapter_config.json."}
  prefix: {type: str, default: base_model.model., help: The start of the arrays' names that the model's paths lack.}
import: [spellings]
let: |
  places = [n for n in nodes("MatMul") + nodes("Gemm") if is_mergeable(n) and lora_layer(n)]
  layers = [lora_layer(n) for n in places]
  placed = {f"{layer}.lora_{part}.weight": layer for layer in layers for part in ["A", "B"]}
  strays = [key for key in load(adapter) if key not in placed]

define: |
  def module_path(node):
      """As in m.model.layers.0.mlp.up_proj. The dynamo exporter has it in metadata, and the legacy one in the name."""
      if "pkg.torch.onnx.name_scopes" in node.metadata:             # ['', 'm', 'm.lm_head', 'linear']
          return join(split(node.metadata["pkg.torch.onnx.name_scopes"], "'")[-4:-3])
      if not like(node.name, "/*/*"):                               # only the weight's name is left
          return join(split(name(node.inputs[1]), ".")[:-1], ".")
      scopes = split(node.name, "/")[1:-1]                          # a Sequential stands twice, as in /mlp/mlp.0/
      return join([scope for scope, inner in zip(scopes, scopes[1:] + [""]) if not like(inner, scope + ".*")], ".")

  def lora_layer(node):
      """What the adapter calls the node's module, or None. A wrapper lengthens the path, and a second call adds _1."""
      path = module_path(node)
      is_numbered = like(path, "*_[0-9]") or like(path, "*_[0-9][0-9]")
      paths = [path] + ([join(split(path, "_")[:-1], "_")] if is_numbered else [])
      ends = [prefix + join(split(each, ".")[i:], ".") for each in paths for i in range(len(split(each, ".")))]
      return ([end for end in ends if end + ".lora_A.weight" in load(adapter)] + [None])[0]

  def is_mergeable(node):
      w = node.inputs[1]
      is_plain = node.op_type == "MatMul" or node.attr.alpha == 1
      return is_plain and is_const(w) and rank(w) == 2 and not is_quantized(w)

  def lora_update(node):
      """It lies as the node reads its weight, so fan_in_fan_out makes no difference."""
      a, b = [cast(load(adapter)[f"{lora_layer(node)}.lora_{part}.weight"], "float32") for part in ["A", "B"]]
      update = b @ a * (alpha / (sqrt(len(a)) if rslora else len(a)))
      return update if node.op_type == "Gemm" and node.attr.transB else transpose(update)

steps:
  - require:
      where: not applied("merge_lora")
      message: merge_lora was already applied to this model; start again from the base model
  - require:
      where: [not strays, len(places) > 0]
      message: >-
        some of the adapter's arrays belong to no MatMul or Gemm with a float weight. DoRA, embeddings, modules_to_save
        and quantized layers cannot be merged; if only the start of the names differs from the model's, set `prefix`
  - require:
      where: all([same(shape(lora_update(n)), shape(n.inputs[1])) for n in places])
      message: the adapter's sizes are those of another model
  - require:
      where: all([all(n.inputs[1] == places[index(layers, layer)].inputs[1]) for n, layer in zip(places, layers)])
      message: a name in the adapter fits several layers of the model

  - rewrite:                            # a weight that is tied to an embedding stays as it is there
      id: lora
      match: y = (Op := MatMul | Gemm)(x, w, *bias, **attrs)
      where: is_mergeable(producer(y)) and lora_layer(producer(y))
      changes_results: true
      replace: y = Op(x, w + lora_update(producer(y)), *bias, **attrs)

tests:
  - name: a wrapped MatMul, a Gemm that is known by its weight, and a tied table that stays
    model: |
      g (float[1,2] x, int64[1] id) => (float[1,2] q, float[1,2] v, float[1,2] row)
      <float[2,2] table = {1, 0, 0, 1}, float[2,2] "m.v.weight" = {1, 0, 0, 1}> {
        w = Transpose (table)
        ["/m/q/MatMul"] q = MatMul (x, w)
        v = Gemm <transB = 1> (x, "m.v.weight")
        row = Gather (table, id)
      }
    with: &tiny {adapter: data/tiny_lora.safetensors, alpha: 2}     # q and v: A is [[1, 0]], and B is [[0], [3]]
    inputs: {x: [[1, 1]], id: [0]}
    expect: {outputs: {q: [[1, 7]], v: [[1, 7]], row: [[1, 0]]}}
  - name: a part of the adapter finds no layer
    model: |
      g (float[1,2] x, float[2,2] w) => (float[1,2] y) { ["/q/MatMul"] y = MatMul (x, w) }
    weights: [w]
    with: *tiny
    expect: {refused: v.lora_A.weight}
  - name: the layers are of another size
    model: |
      g (float[1,2] x, float[2,3] w) => (float[1,3] q, float[1,3] v) {
        ["/q/MatMul"] q = MatMul (x, w)  ["/v/MatMul"] v = MatMul (x, w)
      }
    weights: [w]
    with: *tiny
    expect: {refused: another model}
  - name: a name fits two layers
    model: |
      g (float[1,2] x, float[2,2] a, float[2,2] b) => (float[1,2] y) {
        ["/first/q/MatMul"] p = MatMul (x, a)  ["/second/q/MatMul"] q = MatMul (p, b)  ["/v/MatMul"] y = MatMul (q, a)
      }
    weights: [a, b]
    with: *tiny
    expect: {refused: several layers}
