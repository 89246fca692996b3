name: scae-search
data:
  name: mnist
  path: null
  root: null
  label_column: null
  name_pattern: null
  skip_unreadable: false
  white: null
  size: 40
  resize: 28
  stored_size: null
  shift: 2
  rotation: 0.0
  train_rotation: 0.0
  flip: false
  brightness: 0.0
  contrast: 0.0
  scale: 0.0
  shear: 0.0
  standardise: false
  split_seed: 0
  val_size: 1000
  affine_val: false
  test_size: null
  train_size: 16000
  redraw: false
  folds: null
  refit: false
  match_on_test: false
  group_by: []
  train_where: {}
  pairs: 1000
  test_pairs: 1
  tests: {}
  ood: null
model:
  name: scae
  parts: 16
  objects: 32
  template: 9
  window: 14
  hidden: 256
  noise: 0.2
  set_layers: 1
  set_width: 16
  code: 32
  object_hidden: 32
  presence_noise: 4.0
  active_objects: 4.3
  prior_within: 2.0
  prior_between: 3.0
  posterior_within: 0.7
  posterior_between: 30.0
  deformation: 10.0
train:
  recipe: null
  epochs: 1
  batch_size: 64
  optimizer: adam
  weight_decay: 0.0
  label_smoothing: 0.0
  mixup: 0.0
  class_weights: null
  beta: 1.0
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
seeds: [0]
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
  trials: 16
  sampler: grid
  objective: [val_elbo]
  pruner: 'none'
  seeds: 1
  finalists: 1
  finalist_seeds: 2
  sampler_seed: 0
  max_hours: null
  max_params: null
  space:
    model.widths:
      values: [[16, 32, 32], [24, 48, 96]]
    model.features:
      values: [8, 24]
    train.lr:
      values: [0.001, 0.002, 0.004, 0.008]
