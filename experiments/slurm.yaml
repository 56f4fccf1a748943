# 500 trials on eight one-GPU jobs. On the login node:
#   nas-mask search experiments/slurm.yaml --out runs/slurm --init-only
#   nas-mask submit runs/slurm --workers 8 --gpus 1 --time 4h --partition gpu
data: demo  # put your dataset's folder here, relative to this file
trials: 500
trial_steps: 3000
max_params: 2M
