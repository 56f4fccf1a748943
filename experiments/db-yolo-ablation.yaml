# Every combination of DB-YOLO's changes; `nas-mask ablate db-yolo` runs the paper's five.
data: demo  # put your dataset's folder here, relative to this file
trials: 8
strategy: random
space:
  preset: db-yolo
  axes:
    path:
      pan: {neck: pan, fusion: concat, fusion_up: sum}
      bifpn: {neck: bifpn}
    box_loss: [ciou, eiou]
    upsample: [nearest, carafe]
