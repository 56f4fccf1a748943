# Every combination of the CBAM paper's changes; `nas-mask ablate cbam-yolo` runs the paper's six.
data: demo  # put your dataset's folder here, relative to this file
trials: 16
strategy: random
space:
  preset: cbam-yolo
  base: {box_loss: ciou}
  axes:
    heads: [2, 3]
    attention: [none, cbam]
    score_loss: [bce, focal]
    mixing:
      four: {mosaic_tiles: 4}
      six: {mosaic: 0.5, mosaic_tiles: 6, mosaic_until: 0.7}
