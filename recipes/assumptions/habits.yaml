version: 1
description: |
  What exporters mean by some names. These entries apply before any recipe, and a recipe's own `assume` overrides them.
  None of them narrows a float.
steps:
  - assume:
      inputs:
        # A tokenizer's mask: 1 for a token, and 0 for padding.
        "*attention_mask": &tokens_or_padding
          - {types: whole, padding: any}
          - {types: float, usual: [0, 1]}
        input_mask: *tokens_or_padding
        "input_mask:0": *tokens_or_padding
        mask: *tokens_or_padding
      dims:
        "*+*": {min: 1}                 # a sum, such as past_length + 1
        "*past*": &cache {min: 0, shared: true}
        "*cache*": *cache
        "*": {min: 1}
