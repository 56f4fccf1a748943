# The five papers' choices, recombined. Each point under `start` is the preset of that name.
# The two YOLOv4 networks are legal points, but over this limit unless you raise it.
max_params: 12M
axes:
  size: [416, 320, 640]
  width: [1, 0.5, 0.25]
  backbone:
    tiny_csp: {stem: [k3/2 32, k3/2 64], widths: [64, 128, 256]}
    residual_csp:
      stem: k3 32
      block: [residual_csp_wide, residual_csp, residual_csp, residual_csp, residual_csp]
      widths: [64, 128, 256, 512, 1024]
      depths: [1, 2, 8, 8, 4]
    shuffle: {stem: [k3/2 32, pool3/2], block: shuffle, widths: [120, 232, 464], depths: [3, 7, 1]}
  depth: [1, 0.5]
  entry:
    plain: {block: tiny_csp}
    light: {block: tiny_csp_light}
    enhanced: {block: tiny_csp_enhanced}
    smd: {block: [tiny_csp_light, tiny_csp_enhanced, tiny_csp_enhanced]}
  ending:
    conv: {tail: k3 512}
    cross_fusion: {cross_fusion: 128, tail: k1 512}
  context:
    one_conv: {after_spp: k1 256}
    two_convs: {after_spp: [k1 512, k1 256]}
    narrow: {after_spp: k1 96}
    stack3:
      before_spp: &stack3 [k1 512, k3 1024, k1 512]
      after_spp: *stack3
    stack5:
      before_spp: &stack5 [k1 512, k3 1024, k1 512, k3 1024, k1 512]
      after_spp: *stack5
  spp: [none, 3-5-7, 3-5-7-9, 5-9-13]
  attention: [none, se, eca, cbam, edam, coordinate]
  attention_sites: [taps, [taps, upsample], [spp, p4], stem]
  heads: [2, 3, 4]
  neck: [fpn, pan, bifpn]
  neck_layers:
    tiny: {neck_widths: [256, 128, 64, 32], reduce: all, merge: none, head_widths: [512, 256, 128, 64]}
    etl: {neck_widths: [256, 256, 128, 64], reduce: all, merge: none, head_widths: [512, 512, 512, 256]}
    yolov4:
      neck_widths: [512, 256, 128, 64]
      reduce: all
      merge: [k1 c, k3 2c, k1 c, k3 2c, k1 c]
      head_widths: [1024, 512, 256, 128]
    separable: {neck_widths: 96, reduce: below_top, merge: ds c, down: ds/2 c, join: reduced}
  lateral: [k1 c, [k1 c, k3 2c, k1 c]]
  finest_from_prediction: [false, true]
  fusion: [concat, weighted_concat, weighted_sum]
  upsample: [nearest, bilinear, carafe]
  head: [yolov4, yolov5, anchor_free]
  anchors: [kmeans, kmeans++]
  head_conv: [standard, separable_bare, none]
  backbone_activation: [leaky_relu, relu, silu, hardswish, mish]
  activation: [leaky_relu, relu, silu, hardswish, mish]
  box_loss: [ciou, eiou, giou]
  score_loss: [bce, focal]
  label_smoothing: [0, 0.005]
  mixing:
    mosaic4: {mosaic: 1}
    mosaic6: {mosaic: 0.5, mosaic_tiles: 6, mosaic_until: 0.7}
    cutmix: {mosaic: 0.5, cutmix: 0.5}
    mixup: {mosaic: 1, mixup: 0.1}
when:
  depth: {backbone: [residual_csp, shuffle]}
  entry: {backbone: tiny_csp}
  ending: {backbone: tiny_csp}
  attention_sites: {attention: [se, eca, cbam, edam, coordinate]}
  lateral: {neck_layers: yolov4}
  finest_from_prediction: {neck: fpn, neck_layers: etl}
  anchors: {head: [yolov4, yolov5]}
start:
  smd-yolo:
    {entry: smd, ending: cross_fusion, context: two_convs, spp: 3-5-7, attention: edam,
     attention_sites: [spp, p4], anchors: kmeans++, head_conv: separable_bare,
     backbone_activation: silu, activation: hardswish, label_smoothing: 0.005}
  db-yolo:
    {size: 640, backbone: shuffle, context: narrow, heads: 3, neck: bifpn, neck_layers: separable,
     fusion: weighted_concat, upsample: carafe, head: yolov5, head_conv: none,
     backbone_activation: hardswish, activation: hardswish, box_loss: eiou, mixing: mixup}
  yolov4-tiny: {}
  cbam-yolo:
    {attention: cbam, attention_sites: [taps, upsample], heads: 3, score_loss: focal, mixing: mosaic6}
  etl-yolo:
    {spp: 3-5-7-9, heads: 4, neck_layers: etl, finest_from_prediction: true, anchors: kmeans++,
     backbone_activation: mish, activation: mish, mixing: cutmix}
  yolov4:
    {backbone: residual_csp, context: stack3, spp: 5-9-13, heads: 3, neck: pan, neck_layers: yolov4,
     backbone_activation: mish, mixing: cutmix}
  ca-yolo:
    {backbone: residual_csp, context: stack5, spp: 5-9-13, attention: coordinate, attention_sites: stem,
     heads: 3, neck: pan, neck_layers: yolov4, lateral: [k1 c, k3 2c, k1 c], backbone_activation: mish,
     mixing: cutmix}
