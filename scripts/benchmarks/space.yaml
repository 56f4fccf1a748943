# The default space's axes, from starting points that owe nothing to the searches being compared.
# The head is the one that curves.jsonl was recorded with.
extends: default
base: {head: anchor_free}
start:
  plain: {}
  pico: {size: 352, stem: thinnest, widths: [32, 48, 64], heads: 3, merge: k1 c}
  micro: {size: 448, widths: [32, 64, 64], backbone_activation: silu, activation: silu}
  femto: {size: 256, stem: thinnest, block: residual_light, widths: [32, 48, 64], heads: 3, merge: k1 c}
