name: quickstart
data:
  name: digits
  path: null
  root: null
  label_column: null
  name_pattern: null
  skip_unreadable: false
  white: null
  size: 21
  resize: null
  stored_size: null
  shift: 1
  rotation: 0.0
  train_rotation: 0.0
  flip: false
  brightness: 0.0
  contrast: 0.0
  scale: 0.0
  shear: 0.0
  standardise: false
  split_seed: 0
  val_size: 237
  affine_val: false
  test_size: null
  train_size: null
  redraw: false
  folds: null
  refit: false
  match_on_test: false
  group_by: []
  train_where: {}
  novel_val: false
  pairs: 1000
  test_pairs: 1
  tests: {}
  ood: null
model:
  name: uncertain
  stem: conv
  stem_stage: null
  stem_frozen: true
  depth: null
  widths: [32, 8, 8, 8]
  kernels: [5, 3, 3]
  strides: [2, 2, 1]
  padding: [0, 0, 0]
  pose_size: 4
  input_norm: false
  matrix_init: normal
  pose_norm: true
  activation_norm: true
  probabilities: softmax
  loss: cross_entropy
  reconstruction: 0.0
  prior: dirichlet
  initial_concentration: null
  normalise_over: objects
  share_connections: false
  activation: entropy
  weight_posterior: point
  weight_prior_deviation: 1.0
train:
  recipe: null
  epochs: 6
  batch_size: 32
  optimizer: adam
  precision: float32
  lr: 0.02
  weight_decay: 0.0
  label_smoothing: 0.0
  mixup: 0.0
  class_weights: null
  beta_schedule: constant
  beta_ramp: 0.5
  warmup_steps: 100
  schedule: cosine
  target_error: null
  check_every: null
  keep: last
  patience: null
  init_from: null
  decoys: 0.0
  eval_samples: 0
seeds: [0, 1, 2]
resources:
  workers: 1
  cpus_per_worker: 1
  gpus_per_worker: auto
  parallel_runs: auto
  cuda_graph: auto
  triton: auto
  tf32: auto
  pack_gpus: auto
search:
  budget: 9.0
  trials: null
  sampler: curves
  objective: [val_error]
  pruner: asha
  seeds: 1
  finalists: 2
  finalist_seeds: 1
  sampler_seed: 0
  max_hours: null
  max_params: null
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
