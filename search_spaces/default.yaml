# Small, fast models that learn in minutes, at sizes that suit the data: on a pretrained
# MobileNetV4, which is downloaded once, or on a backbone of our own that starts from nothing.
fit_size: true
base:
  after_spp: k1 48
  head: objectness
axes:
  size: [320, 192, 224, 256, 288, 352, 384, 416, 448, 512, 576, 640]
  backbone:
    own: {}
    mobilenetv4:
      timm: mobilenetv4_conv_small.e2400_r224_in1k
      pretrained: true
      after_spp: k1 64
      lr: 0.008
      backbone_lr: 0.1
  timm_blocks: [[2, 2, 6, 2, 0], [2, 2, 3, 1, 0], [2, 2, 6, 6, 0]]
  frozen_stride: [8, 4]
  stem:
    thin: {stem: [k3/2 16, k3/2 32]}
    thinnest: {stem: [k3/2 16, k3/2 16]}
    deep: {stem: [k3/2 16, k3/2 32, k3 32]}
  block: [residual, residual_light, residual_csp, tiny_csp_light, tiny_csp_enhanced, shuffle]
  widths: [[48, 64, 64], [32, 48, 64], [32, 64, 64], [48, 96, 128], [64, 96, 128], [96, 160, 256]]
  depths: [1, [1, 2, 1], [2, 2, 1], [1, 1, 0]]
  backbone_activation: [relu, silu, hardswish]
  spp: [none, 3-5-7]
  attention: [none, se, eca, coordinate]
  attention_sites: [p5, [p4, p5]]
  heads: [4, 3]
  neck: [fpn, pan]
  neck_widths: [[32, 32, 32, 16], [32, 32, 16, 16], [48, 48, 32, 32], [64, 64, 48, 32], [96, 96, 64, 48]]
  merge: [k3 c, k1 c]
  upsample: [nearest, bilinear]
  head_conv: [standard, separable, none]
  boxes:
    plain: {}
    distribution: {head: distribution}
  activation: [relu, silu]
  box_loss: [diou, ciou, eiou, giou]
when:
  timm_blocks: {backbone: [mobilenetv4]}
  frozen_stride: {backbone: [mobilenetv4]}
  stem: {backbone: [own]}
  block: {backbone: [own]}
  widths: {backbone: [own]}
  depths: {backbone: [own]}
  backbone_activation: {backbone: [own]}
  attention_sites: {attention: [se, eca, coordinate]}
start:
  medium: {size: 448, backbone: mobilenetv4, heads: 3, neck_widths: [64, 64, 48, 32], upsample: bilinear, boxes: distribution, activation: silu}
  nano: {size: 448, stem: thinnest, widths: [32, 48, 64], heads: 3, merge: k1 c, upsample: bilinear, head_conv: none}
  small: {size: 288, backbone: mobilenetv4, heads: 3, neck_widths: [64, 64, 48, 32], upsample: bilinear, boxes: distribution, activation: silu}
  large: {size: 576, backbone: mobilenetv4, heads: 3, neck_widths: [96, 96, 64, 48], upsample: bilinear, boxes: distribution, activation: silu}
  micro: {size: 448, widths: [32, 48, 64], neck_widths: [48, 48, 32, 32], heads: 3, upsample: bilinear, boxes: distribution, activation: silu}
  # The deepest blocks see the whole input, so they lose when crops are much smaller than it.
  deep: {size: 320, backbone: mobilenetv4, timm_blocks: [2, 2, 6, 6, 0], heads: 3, neck_widths: [64, 64, 48, 32], upsample: bilinear, boxes: distribution, activation: silu}
  pico: {size: 288, stem: thinnest, widths: [32, 48, 64], heads: 3, merge: k1 c, head_conv: none}
