name: smallnorb-elevation-small
variants:
  our best:
    data:
      name: smallnorb
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 64
      fit: pad
      resize: 96
      stored_size: null
      shift: 6
      rotation: 0.0
      train_rotation: 60.0
      flip: true
      brightness: 1.0
      contrast: 0.5
      scale: 0.6
      shear: 0.2
      standardise: true
      split_seed: 0
      val_size: 0.2
      affine_val: false
      test_size: null
      train_size: null
      redraw: false
      folds: null
      refit: true
      match_on_test: true
      group_by: [label, instance]
      train_where:
        elevation: [30, 35, 40]
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests: {}
      ood: null
    model:
      name: uncertain
      stem: strided
      stem_stage: null
      stem_frozen: true
      depth: 1
      widths: [64, 8, 8]
      kernels: [5, 3, 3]
      strides: [2, 2]
      padding: [2, 0]
      pose_size: 4
      input_norm: false
      matrix_init: normal
      pose_norm: true
      activation_norm: true
      probabilities: softmax
      loss: cross_entropy
      reconstruction: 0.0
      prior: dirichlet
      concentration: 10.0
      initial_concentration: null
      normalise_over: objects
      share_connections: false
      activation: entropy
      weight_posterior: point
      weight_prior_deviation: 1.0
    train:
      recipe: strong
      epochs: 60
      batch_size: 64
      optimizer: muon
      precision: bfloat16
      lr: 0.01
      weight_decay: 0.05
      label_smoothing: 0.0
      mixup: 0.2
      class_weights: null
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 100
      schedule: cosine
      target_error: 4.3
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
  uniform:
    data:
      name: smallnorb
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 64
      fit: pad
      resize: 96
      stored_size: null
      shift: 6
      rotation: 0.0
      train_rotation: 60.0
      flip: true
      brightness: 1.0
      contrast: 0.5
      scale: 0.6
      shear: 0.2
      standardise: true
      split_seed: 0
      val_size: 0.2
      affine_val: false
      test_size: null
      train_size: null
      redraw: false
      folds: null
      refit: true
      match_on_test: true
      group_by: [label, instance]
      train_where:
        elevation: [30, 35, 40]
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests: {}
      ood: null
    model:
      name: uncertain
      stem: strided
      stem_stage: null
      stem_frozen: true
      depth: 1
      widths: [64, 8, 8]
      kernels: [5, 3, 3]
      strides: [2, 2]
      padding: [2, 0]
      pose_size: 4
      input_norm: false
      matrix_init: normal
      pose_norm: true
      activation_norm: true
      probabilities: softmax
      loss: cross_entropy
      reconstruction: 0.0
      prior: uniform
      concentration: 10.0
      initial_concentration: null
      normalise_over: objects
      share_connections: false
      activation: entropy
      weight_posterior: point
      weight_prior_deviation: 1.0
    train:
      recipe: strong
      epochs: 60
      batch_size: 64
      optimizer: muon
      precision: bfloat16
      lr: 0.01
      weight_decay: 0.05
      label_smoothing: 0.0
      mixup: 0.2
      class_weights: null
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 100
      schedule: cosine
      target_error: 4.3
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
  pooled_cnn:
    data:
      name: smallnorb
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 64
      fit: pad
      resize: 96
      stored_size: null
      shift: 6
      rotation: 0.0
      train_rotation: 60.0
      flip: true
      brightness: 1.0
      contrast: 0.5
      scale: 0.6
      shear: 0.2
      standardise: true
      split_seed: 0
      val_size: 0.2
      affine_val: false
      test_size: null
      train_size: null
      redraw: false
      folds: null
      refit: true
      match_on_test: true
      group_by: [label, instance]
      train_where:
        elevation: [30, 35, 40]
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests: {}
      ood: null
    model:
      name: pooled_cnn
      filters: [16, 32, 32, 32, 64, 64, 42]
      downsample: [1, 2, 5]
    train:
      recipe: strong
      epochs: 60
      batch_size: 64
      optimizer: muon
      precision: bfloat16
      lr: 0.01
      weight_decay: 0.05
      label_smoothing: 0.0
      mixup: 0.2
      class_weights: null
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 100
      schedule: cosine
      target_error: 4.3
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
  paper's network:
    data:
      name: smallnorb
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 32
      fit: pad
      resize: 48
      stored_size: null
      shift: 8
      rotation: 0.0
      train_rotation: 0.0
      flip: false
      brightness: 1.0
      contrast: 0.5
      scale: 0.0
      shear: 0.0
      standardise: after_crop
      split_seed: 0
      val_size: 0.2
      affine_val: false
      test_size: null
      train_size: null
      redraw: false
      folds: null
      refit: true
      match_on_test: true
      group_by: [label, instance]
      train_where:
        elevation: [30, 35, 40]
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
      concentration: 10.0
      initial_concentration: null
      normalise_over: objects
      share_connections: false
      activation: entropy
      weight_posterior: point
      weight_prior_deviation: 1.0
    train:
      recipe: ours
      epochs: 60
      batch_size: 64
      optimizer: adamw
      precision: bfloat16
      lr: 0.01
      weight_decay: 0.2
      label_smoothing: 0.1
      mixup: 0.0
      class_weights: null
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 100
      schedule: cosine
      target_error: 4.3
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
  paper's recipe:
    data:
      name: smallnorb
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 32
      fit: pad
      resize: 48
      stored_size: null
      shift: 8
      rotation: 0.0
      train_rotation: 0.0
      flip: false
      brightness: 0.0
      contrast: 0.0
      scale: 0.0
      shear: 0.0
      standardise: true
      split_seed: 0
      val_size: 0.2
      affine_val: false
      test_size: null
      train_size: null
      redraw: false
      folds: null
      refit: true
      match_on_test: true
      group_by: [label, instance]
      train_where:
        elevation: [30, 35, 40]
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
      concentration: 1.0
      initial_concentration: null
      normalise_over: objects
      share_connections: false
      activation: entropy
      weight_posterior: point
      weight_prior_deviation: 1.0
    train:
      recipe: paper
      epochs: 60
      batch_size: 128
      optimizer: adam
      precision: bfloat16
      lr: 0.001
      weight_decay: 0.0
      label_smoothing: 0.0
      mixup: 0.0
      class_weights: null
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 0
      schedule: constant
      target_error: 4.3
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
table:
  rows: [config]
  metrics: [tests, params]
  accuracy: true
  labels:
    matched_test_accuracy: Familiar (%)
    matched_novel_accuracy: Novel (%)
    test_accuracy: Familiar at the end (%)
    novel_accuracy: Novel at the end (%)
  caption: The paper crops 32 pixels from 48, and tests on the centre crop
  published:
  - source: De Sousa Ribeiro et al. 2020, Table 1
    n: 3
    rows:
    - config: capsules 32-8-8-8
      params: 0.06M
      matched_test_accuracy: 95.68 ± 0.04
      matched_novel_accuracy: 89.64 ± 0.49
    - config: capsules 64-8-16-16
      params: 0.14M
      matched_test_accuracy: 95.7 ± 0.02
      matched_novel_accuracy: 91.01 ± 0.26
  formats: [text, md, latex]
