version: 1
description: |
  Merge a LoRA adapter that PEFT saved into the weights of a model that torch exported.
  Layers are found by the module paths that the export records, so merge before you quantize or optimize.
  The settings come from the adapter_config.json beside it. Either all of the adapter is merged, or nothing is written.
  For another adapter, start again from the base model.
once: true
params:
  adapter: {type: str, help: The path of adapter_model.safetensors.}
  alpha: {type: float, default: null, help: "`lora_alpha`, if there is no adapter_config.json."}
  rslora: {type: bool, default: null, help: "`use_rslora`, if there is no adapter_config.json."}
  prefix: {type: str, default: base_model.model., help: The start of the arrays' names that the model's paths lack.}
import: [spellings]
let: |
  config = load("adapter_config.json", beside=adapter) or {}
  alphas = setting("alpha_pattern", {})
  places = [n for n in nodes("MatMul") + nodes("Gemm") if is_mergeable(n) and lora_layer(n)]
  layers = [lora_layer(n) for n in places]
  placed = {f"{layer}.{part}.weight": layer for layer in layers for part in ["lora_A", "lora_B", "base_layer"]}
  shared = [layer for n, layer in zip(places, layers) if n.inputs[1] is not places[index(layers, layer)].inputs[1]]
  rivals = [n for n, layer in zip(places, layers) if layer in shared]
  strays = [key for key in load(adapter) if key not in placed]

  # These change the base weights as the adapter is loaded, or compute something that no weight can.
  unmergeable = [key for key in ["alora_invocation_tokens", "arrow_config", "layer_replication", "loftq_config",
                                 "target_parameters", "use_bdlora", "use_dora", "use_qalora"] if setting(key, false)]
  # These only say which arrays were saved, or how they were trained.
  understood = ["alpha_pattern", "auto_mapping", "base_model_name_or_path", "bias", "ensure_weight_tying", "eva_config",
                "exclude_modules", "fan_in_fan_out", "inference_mode", "init_lora_weights", "layers_pattern",
                "layers_to_transform", "lora_alpha", "lora_bias", "lora_dropout", "megatron_core", "modules_to_save",
                "peft_type", "peft_version", "qalora_group_size", "r", "rank_pattern", "revision", "runtime_config",
                "target_modules", "task_type", "trainable_token_indices", "use_rslora"]
  unknown = [key for key in config if config[key] and key not in understood]

define: |
  def setting(key, fallback):
      return default(config[key], fallback) if key in config else fallback

  def as_wildcard(pattern):
      """PEFT's patterns are regular expressions for the end of a module's path."""
      return join(split(join(split(pattern, ".*"), "*"), "\\."), ".")

  def scale_of(layer, r):
      own = [alphas[key] for key in alphas
             if like(layer, "base_model.model." + as_wildcard(key[1:]) if key[:1] == "^" else "*." + as_wildcard(key))]
      is_stabilised = default(rslora, setting("use_rslora", false))
      return (own + [default(alpha, setting("lora_alpha", None))])[0] / (sqrt(r) if is_stabilised else r)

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

  def lora_factors(node):
      """Their product lies as the node reads its weight, so fan_in_fan_out makes no difference."""
      a, b = [cast(load(adapter)[f"{lora_layer(node)}.lora_{part}.weight"], "float32") for part in ["A", "B"]]
      b = b * scale_of(lora_layer(node), len(a))
      return [b, a] if node.op_type == "Gemm" and node.attr.transB else [transpose(a), transpose(b)]

  def fits(node):
      left, right = lora_factors(node)
      return [len(left), shape(right)[1]] == shape(node.inputs[1]) and shape(left)[1] == len(right)

  def has_same_base(node):
      """PEFT saves the weight of a head too. It is compared a part at a time, and may have been rounded."""
      key, w = lora_layer(node) + ".base_layer.weight", node.inputs[1]
      axis = 0 if node.op_type == "Gemm" and node.attr.transB else 1
      rows = shape(w)[axis]
      is_same = key not in load(adapter) or shape(load(adapter)[key]) == [rows, shape(w)[1 - axis]]
      for start in range(0, rows, rows // 12 + 1) if is_same and key in load(adapter) else []:
          end = min(start + rows // 12 + 1, rows)
          ours, saved = take(w, arange(start, end), axis), load(adapter)[key][start:end]
          is_same = is_same and all(abs((transpose(ours) if axis else ours) - saved) <= abs(saved) / 128 + 1e-7)
      return is_same

steps:
  - require:
      where: alpha is not None or "lora_alpha" in config
      message: there is no adapter_config.json with `lora_alpha` beside the adapter; put it there, or pass --set alpha=...
  - require:
      where: |
        setting("peft_type", "LORA") == "LORA" and not unmergeable
        setting("init_lora_weights", true) in [true, false, "gaussian", "eva", "orthogonal", "mica", "nora"]
      message: >-
        by its adapter_config.json, the adapter is no plain LoRA over unchanged weights. Merge it with PEFT's
        merge_and_unload, and export that
  - require:
      where: not [key for key in alphas for sign in list("()[]{}|+?$\\") if sign in as_wildcard(key)]
      message: "`alpha_pattern` has a regular expression with more than `^`, `\\.` and `.*`; write its modules out"
  - require:
      where: not unknown
      message: f"{join(unknown)} in adapter_config.json is taken to leave the merge as it is. PEFT's results would tell"
      otherwise: doubt
  - require:
      where: |
        alpha is None or alpha == setting("lora_alpha", alpha)
        rslora is None or rslora == setting("use_rslora", rslora)
      message: "`alpha` or `rslora` is taken to overrule adapter_config.json. Leave both out to go by that file"
      otherwise: doubt

  - require:
      where: [not strays, len(places) > 0]
      message: >-
        some of the adapter's arrays belong to no MatMul or Gemm with a float weight. DoRA, embeddings, modules_to_save
        and quantized layers cannot be merged; if only the start of the names differs from the model's, set `prefix`
  - require:
      where: all([fits(n) and has_same_base(n) for n in places])
      message: the adapter's sizes, or the base weights that it holds, are those of another model
  - require:
      where: all([all(n.inputs[1] == places[index(layers, layer)].inputs[1]) for n, layer in zip(places, layers)])
      message: >-
        f"a name in the adapter fits several layers of the model: {join([module_path(n) for n in rivals])}"

  - rewrite:                            # a weight that is tied to an embedding stays as it is there
      id: lora
      match: y = (Op := MatMul | Gemm)(x, w, *bias, **attrs)
      where: is_mergeable(producer(y)) and lora_layer(producer(y))
      changes_results: true
      replace: y = Op(x, matmul(*lora_factors(producer(y)), plus=w), *bias, **attrs)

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
