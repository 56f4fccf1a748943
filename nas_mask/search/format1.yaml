# Runs of format 1 do not record the shipped spaces and presets that they drew on.
# These are the ones that have changed since.
nano: {widths: [48, 64, 64], after_spp: k1 48, heads: 4, neck_widths: [32, 32, 32, 16], head_conv: standard}
default:
  base:
    after_spp: k1 48
  axes:
    size: [320, 192, 256, 384]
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
    upsample: [nearest, bilinear]
    head_conv: [standard, separable, none]
    backbone_activation: [relu, silu, hardswish]
    activation: [relu, silu]
    box_loss: [diou, ciou, eiou, giou]
  when:
    attention_sites: {attention: [se, eca, coordinate]}
  start:
    nano: {}
    pico: {size: 256, stem: thinnest, block: residual_light, widths: [32, 48, 64], neck_widths: [32, 32, 16, 16]}
    micro: {size: 384, widths: [48, 96, 128], neck_widths: [64, 64, 48, 32], backbone_activation: silu, activation: silu}
pretrained:
  extends: default
  base:
    pretrained: true
    tail: k1 96
    freeze_until: 0.1
    optimizer: adamw
    lr: 0.002
  axes:
    timm: [mobilenetv4_conv_small.e2400_r224_in1k, mobilenetv3_small_100.lamb_in1k, resnet18.a1_in1k]
    stem: thin
    block: residual
    widths: [[48, 64, 64]]
    depths: 1
  start:
    mobilenetv4: {}
