name: format-1-best
data:
  name: digits
  root: null
  size: 17
  shift: 1
  split_seed: 0
  val_size: 40
  train_size: 64
model:
  name: uncertain
  widths: [2, 1, 1, 1]
  prior: dirichlet
  concentration: 5.939321535345923
  initial_concentration: null
  input_norm: false
  pose_norm: true
  activation_norm: true
  probabilities: softmax
train:
  epochs: 2
  batch_size: 32
  lr: 0.01
  beta: 1.0
  warmup_steps: 100
  schedule: cosine
seeds: [0, 1]
resources:
  workers: 1
  cpus_per_worker: 1
  gpus_per_worker: 0.0
  parallel_runs: auto
