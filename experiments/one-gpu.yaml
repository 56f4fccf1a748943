# Half an hour on one GPU, several trials at a time, for models that will run on a CPU.
#   nas-mask search experiments/one-gpu.yaml --out runs/one-gpu
data: demo  # put your dataset's folder here, relative to this file
time: 30m
max_latency: 5
