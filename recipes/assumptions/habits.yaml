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
        global_attention_mask: {types: whole, values: [0, 1]}   # here, 0 is a token too
        mask: {usual: [0, 1]}           # an image's may go up to 255
      dims:
        "*+*": {min: 1}                 # a sum, such as past_length + 1
        "*past*": &cache {min: 0, shared: true}
        "*cache*": *cache
        "*": {min: 1}
