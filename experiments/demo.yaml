# A minute on drawn faces; no dataset or download needed.
#   nas-mask search experiments/demo.yaml --out runs/demo
data: demo
time: 75s
trial_steps: 200
space:
  extends: default
  axes:
    size: [192, 128, 256]
    backbone: [own]
