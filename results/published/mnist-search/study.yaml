name: mnist-search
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
  widths: [16, 8, 8, 8]
  prior: dirichlet
  initial_concentration: null
  input_norm: false
  pose_norm: true
  activation_norm: true
  probabilities: softmax
train:
  epochs: 6
  batch_size: 64
  warmup_steps: 100
  schedule: cosine
seeds: [0, 1, 2]
resources:
  workers: 1
  cpus_per_worker: 1
  gpus_per_worker: auto
  parallel_runs: 8
search:
  trials: 6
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
      low: 0.1
      high: 100.0
      log: true
    train.beta:
      low: 0.001
      high: 10.0
      log: true
    train.lr:
      low: 0.001
      high: 0.03
      log: true
    model.widths.0:
      values: [16, 32]
    model.widths.3:
      values: [8, 16]
