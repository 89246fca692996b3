name: quickstart-best
data:
  name: digits
  root: null
  size: 21
  shift: 1
  split_seed: 0
  val_size: 237
  train_size: null
model:
  name: uncertain
  widths: [16, 8, 8, 8]
  prior: dirichlet
  concentration: 12.520653814999466
  initial_concentration: null
  input_norm: false
  pose_norm: true
  activation_norm: true
  probabilities: softmax
train:
  epochs: 6
  batch_size: 32
  lr: 0.02
  beta: 1.3981961408994048
  warmup_steps: 100
  schedule: cosine
seeds: [0, 1, 2]
resources:
  workers: 1
  cpus_per_worker: 1
  gpus_per_worker: auto
  parallel_runs: auto
