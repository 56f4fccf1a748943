# Every combination of SMD-YOLO's five changes; `nas-mask ablate smd-yolo` runs the paper's ten.
data: demo  # put your dataset's folder here, relative to this file
trials: 32
strategy: random
space:
  preset: yolov4-tiny
  base: {box_loss: ciou}
  axes:
    anchors: [stock, kmeans++]
    backbone:
      plain: {block: tiny_csp}
      smd: {block: [tiny_csp_light, tiny_csp_enhanced, tiny_csp_enhanced], cross_fusion: 128, tail: k1 512}
    context:
      plain: {spp: none}
      sppdam: {spp: 3-5-7, after_spp: [k1 512, k1 256], attention: edam, attention_sites: [spp, p4]}
    activations:
      leaky: {activation: leaky_relu}
      smd: {backbone_activation: silu, activation: hardswish}
    head_conv: [standard, separable_bare]
