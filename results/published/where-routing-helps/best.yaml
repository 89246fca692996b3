name: where-routing-helps-best
variants:
  'few images: learned':
    data:
      name: mnist
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 21
      fit: pad
      resize: null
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
      train_size: 500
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
      concentration: 100.0
      initial_concentration: null
      normalise_over: objects
      share_connections: false
      activation: entropy
      weight_posterior: point
      weight_prior_deviation: 1.0
    train:
      recipe: ours
      epochs: 30
      batch_size: 32
      optimizer: muon
      precision: float32
      lr: 0.06
      weight_decay: 0.1
      label_smoothing: 0.0
      mixup: 0.0
      class_weights: null
      beta: 0.99790972115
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
    seeds: [0, 1, 2, 3, 4]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: auto
      triton: auto
      tf32: auto
      pack_gpus: auto
  'few images: uniform':
    data:
      name: mnist
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 21
      fit: pad
      resize: null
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
      train_size: 500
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
      widths: [36, 10, 10, 10]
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
      prior: uniform
      concentration: 10.0
      initial_concentration: null
      normalise_over: objects
      share_connections: false
      activation: entropy
      weight_posterior: point
      weight_prior_deviation: 1.0
    train:
      recipe: ours
      epochs: 30
      batch_size: 32
      optimizer: muon
      precision: float32
      lr: 0.0599502673486
      weight_decay: 0.1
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
    seeds: [0, 1, 2, 3, 4]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: auto
      triton: auto
      tf32: auto
      pack_gpus: auto
  'few images: CNN':
    data:
      name: mnist
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 21
      fit: pad
      resize: null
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
      train_size: 500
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
      name: pooled_cnn
      filters: [20, 32, 32, 34, 34]
      downsample: [1, 3]
    train:
      recipe: ours
      epochs: 30
      batch_size: 32
      optimizer: muon
      precision: float32
      lr: 0.02
      weight_decay: 0.1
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
    seeds: [0, 1, 2, 3, 4]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: auto
      triton: auto
      tf32: auto
      pack_gpus: auto
  'overlapping: learned':
    data:
      name: multimnist
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 24
      fit: pad
      resize: null
      stored_size: null
      shift: 0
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
      train_size: 12000
      redraw: false
      folds: null
      refit: false
      match_on_test: false
      group_by: []
      train_where: {}
      novel_val: false
      pairs: 1000
      test_pairs: 2
      tests: {}
      ood: null
    model:
      name: uncertain
      stem: deeper
      stem_stage: null
      stem_frozen: true
      depth: 0
      widths: [32, 8]
      kernels: [5, 3, 3]
      strides: [2, 2, 1]
      padding: [2]
      pose_size: 4
      input_norm: false
      matrix_init: normal
      pose_norm: true
      activation_norm: true
      probabilities: softmax
      loss: cross_entropy
      reconstruction: 0.0
      prior: dirichlet
      concentration: 100.0
      initial_concentration: null
      normalise_over: objects
      share_connections: false
      activation: entropy
      weight_posterior: point
      weight_prior_deviation: 1.0
    train:
      recipe: ours
      epochs: 26
      batch_size: 128
      optimizer: muon
      precision: float32
      lr: 0.06
      weight_decay: 0.02
      label_smoothing: 0.0
      mixup: 0.0
      class_weights: null
      beta: 0.001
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
    seeds: [0, 1, 2, 3, 4]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: auto
      triton: auto
      tf32: auto
      pack_gpus: auto
  'overlapping: uniform':
    data:
      name: multimnist
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 24
      fit: pad
      resize: null
      stored_size: null
      shift: 0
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
      train_size: 12000
      redraw: false
      folds: null
      refit: false
      match_on_test: false
      group_by: []
      train_where: {}
      novel_val: false
      pairs: 1000
      test_pairs: 2
      tests: {}
      ood: null
    model:
      name: uncertain
      stem: deeper
      stem_stage: null
      stem_frozen: true
      depth: 0
      widths: [32, 12]
      kernels: [5, 3, 3]
      strides: [2, 2, 1]
      padding: [2]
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
      recipe: ours
      epochs: 26
      batch_size: 128
      optimizer: muon
      precision: float32
      lr: 0.0599502673486
      weight_decay: 0.02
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
    seeds: [0, 1, 2, 3, 4]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: auto
      triton: auto
      tf32: auto
      pack_gpus: auto
  'overlapping: CNN':
    data:
      name: multimnist
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 24
      fit: pad
      resize: null
      stored_size: null
      shift: 0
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
      train_size: 12000
      redraw: false
      folds: null
      refit: false
      match_on_test: false
      group_by: []
      train_where: {}
      novel_val: false
      pairs: 1000
      test_pairs: 2
      tests: {}
      ood: null
    model:
      name: pooled_cnn
      filters: [16, 32, 32, 32, 32, 32, 32, 28]
      downsample: [1, 2]
    train:
      recipe: ours
      epochs: 26
      batch_size: 128
      optimizer: muon
      precision: float32
      lr: 0.06
      weight_decay: 0.02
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
    seeds: [0, 1, 2, 3, 4]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: auto
      triton: auto
      tf32: auto
      pack_gpus: auto
  'novel views: learned':
    data:
      name: smallnorb
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 21
      fit: pad
      resize: 32
      stored_size: null
      shift: 5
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
      refit: false
      match_on_test: false
      group_by: [label, instance]
      train_where:
        azimuth: [300, 320, 340, 0, 20, 40]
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
      epochs: 14
      batch_size: 64
      optimizer: muon
      precision: float32
      lr: 0.02
      weight_decay: 0.1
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
    seeds: [0, 1, 2, 3, 4]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: auto
      triton: auto
      tf32: auto
      pack_gpus: auto
  'novel views: uniform':
    data:
      name: smallnorb
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 21
      fit: pad
      resize: 32
      stored_size: null
      shift: 5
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
      refit: false
      match_on_test: false
      group_by: [label, instance]
      train_where:
        azimuth: [300, 320, 340, 0, 20, 40]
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
      widths: [36, 10, 10, 10]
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
      prior: uniform
      concentration: 10.0
      initial_concentration: null
      normalise_over: objects
      share_connections: false
      activation: entropy
      weight_posterior: point
      weight_prior_deviation: 1.0
    train:
      recipe: ours
      epochs: 14
      batch_size: 64
      optimizer: muon
      precision: float32
      lr: 0.06
      weight_decay: 0.1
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
    seeds: [0, 1, 2, 3, 4]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: auto
      triton: auto
      tf32: auto
      pack_gpus: auto
  'novel views: CNN':
    data:
      name: smallnorb
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 21
      fit: pad
      resize: 32
      stored_size: null
      shift: 5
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
      refit: false
      match_on_test: false
      group_by: [label, instance]
      train_where:
        azimuth: [300, 320, 340, 0, 20, 40]
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests: {}
      ood: null
    model:
      name: pooled_cnn
      filters: [20, 32, 32, 34, 34]
      downsample: [1, 3]
    train:
      recipe: ours
      epochs: 14
      batch_size: 64
      optimizer: muon
      precision: float32
      lr: 0.00817141638352
      weight_decay: 0.1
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
    seeds: [0, 1, 2, 3, 4]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: auto
      triton: auto
      tf32: auto
      pack_gpus: auto
  'paper''s widths: learned':
    data:
      name: smallnorb
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 21
      fit: pad
      resize: 32
      stored_size: null
      shift: 5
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
      train_size: 8000
      redraw: false
      folds: null
      refit: false
      match_on_test: false
      group_by: [label, instance]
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
      widths: [64, 8, 16, 16]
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
      epochs: 12
      batch_size: 64
      optimizer: muon
      precision: float32
      lr: 0.02
      weight_decay: 0.1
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
    seeds: [0, 1, 2, 3, 4]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: auto
      triton: auto
      tf32: auto
      pack_gpus: auto
  'paper''s widths: uniform':
    data:
      name: smallnorb
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 21
      fit: pad
      resize: 32
      stored_size: null
      shift: 5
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
      train_size: 8000
      redraw: false
      folds: null
      refit: false
      match_on_test: false
      group_by: [label, instance]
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
      widths: [68, 10, 19, 19]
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
      prior: uniform
      concentration: 10.0
      initial_concentration: null
      normalise_over: objects
      share_connections: false
      activation: entropy
      weight_posterior: point
      weight_prior_deviation: 1.0
    train:
      recipe: ours
      epochs: 12
      batch_size: 64
      optimizer: muon
      precision: float32
      lr: 0.02
      weight_decay: 0.1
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
    seeds: [0, 1, 2, 3, 4]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: auto
      triton: auto
      tf32: auto
      pack_gpus: auto
  'paper''s widths: CNN':
    data:
      name: smallnorb
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 21
      fit: pad
      resize: 32
      stored_size: null
      shift: 5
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
      train_size: 8000
      redraw: false
      folds: null
      refit: false
      match_on_test: false
      group_by: [label, instance]
      train_where: {}
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests: {}
      ood: null
    model:
      name: pooled_cnn
      filters: [32, 48, 52, 58, 56]
      downsample: [1, 3]
    train:
      recipe: ours
      epochs: 12
      batch_size: 64
      optimizer: muon
      precision: float32
      lr: 0.005
      weight_decay: 0.1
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
    seeds: [0, 1, 2, 3, 4]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: auto
      triton: auto
      tf32: auto
      pack_gpus: auto
