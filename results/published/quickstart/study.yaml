name: quickstart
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
  initial_concentration: null
  input_norm: false
  pose_norm: true
  activation_norm: true
  probabilities: softmax
train:
  epochs: 6
  batch_size: 32
  lr: 0.02
  warmup_steps: 100
  schedule: cosine
seeds: [0, 1, 2]
resources:
  workers: 1
  cpus_per_worker: 1
  gpus_per_worker: auto
  parallel_runs: auto
search:
  trials: 10
  sampler: tpe
  objective: [val_error]
  pruner: asha
  seeds: 1
  finalists: 2
  finalist_seeds: 1
  sampler_seed: 0
  max_hours: null
  space:
    model.concentration:
      low: 1.0
      high: 100.0
      log: true
    train.beta:
      low: 0.01
      high: 10.0
      log: true
    model.widths.0:
      values: [16, 32, 64]
    model.widths.3:
      values: [8, 16]
