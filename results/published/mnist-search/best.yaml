name: mnist-search-best
data:
  name: mnist
  root: null
  size: 28
  shift: 2
  split_seed: 0
  val_size: 5000
  train_size: 10000
model:
  name: uncertain
  widths: [32, 8, 8, 16]
  prior: dirichlet
  concentration: 24.973286104060584
  initial_concentration: null
  input_norm: false
  pose_norm: true
  activation_norm: true
  probabilities: softmax
train:
  epochs: 6
  batch_size: 64
  lr: 0.014221199739697217
  beta: 0.07013219779945795
  warmup_steps: 100
  schedule: cosine
seeds: [0, 1, 2]
resources:
  workers: 1
  cpus_per_worker: 1
  gpus_per_worker: auto
  parallel_runs: 8
