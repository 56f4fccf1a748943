# Small, fast models that learn in minutes. The first trial is `nano`, at a size that suits the data.
fit_size: true
base:
  after_spp: k1 48
  head: objectness
axes:
  size: [320, 192, 256, 352, 384, 448]
  stem:
    thin: {stem: [k3/2 16, k3/2 32]}
    thinnest: {stem: [k3/2 16, k3/2 16]}
    deep: {stem: [k3/2 16, k3/2 32, k3 32]}
  block: [residual, residual_light, residual_csp, tiny_csp_light, shuffle]
  widths: [[48, 64, 64], [32, 48, 64], [32, 64, 64], [48, 96, 128], [64, 96, 128]]
  depths: [1, [1, 2, 1], [2, 2, 1], [1, 1, 0]]
  spp: [none, 3-5-7]
  attention: [none, se, eca, coordinate]
  attention_sites: [p5, [p4, p5]]
  heads: [4, 3]
  neck: [fpn, pan]
  neck_widths: [[32, 32, 32, 16], [32, 32, 16, 16], [48, 48, 32, 32], [64, 64, 48, 32]]
  merge: [k3 c, k1 c]
  upsample: [nearest, bilinear]
  head_conv: [standard, separable, none]
  backbone_activation: [relu, silu, hardswish]
  activation: [relu, silu]
  box_loss: [diou, ciou, eiou, giou]
when:
  attention_sites: {attention: [se, eca, coordinate]}
start:
  nano: {size: 448, stem: thinnest, widths: [32, 48, 64], heads: 3, merge: k1 c, upsample: bilinear, head_conv: none}
  pico: {size: 352, stem: thinnest, widths: [32, 48, 64], heads: 3, merge: k1 c, head_conv: none}
  micro: {size: 448, widths: [32, 48, 64], neck_widths: [48, 48, 32, 32], upsample: bilinear, activation: silu}
  slim: {size: 352, block: shuffle, widths: [32, 48, 64], attention: eca, neck: pan, merge: k1 c, upsample: bilinear, activation: silu}
