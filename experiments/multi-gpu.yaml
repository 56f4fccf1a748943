# The papers' larger networks, each trial under DDP on two GPUs, timed on the GPU.
#   nas-mask search experiments/multi-gpu.yaml --out runs/multi-gpu
data: demo  # put your dataset's folder here, relative to this file
space: papers
max_params: 80M
gpus_per_trial: 2
target: torch-cuda
time: 4h
