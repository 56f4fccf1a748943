# The default space on whole timm backbones. Using it downloads their ImageNet weights.
extends: default
base:
  pretrained: true
  tail: k1 96
axes:
  timm: [mobilenetv4_conv_small.e2400_r224_in1k, mobilenetv3_small_100.lamb_in1k, resnet18.a1_in1k]
  stem: thin
  block: residual
  widths: [[48, 64, 64]]
  depths: 1
start:
  mobilenetv4: {boxes: distribution, activation: silu}
