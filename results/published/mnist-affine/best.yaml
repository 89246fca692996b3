name: mnist-affine-best
variants:
  our best:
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
      shift: 8
      rotation: 0.0
      train_rotation: 0.0
      flip: false
      brightness: 0.0
      contrast: 0.0
      scale: 0.0
      shear: 0.0
      standardise: false
      split_seed: 0
      val_size: 5000
      affine_val: false
      test_size: null
      train_size: null
      redraw: false
      folds: null
      refit: true
      match_on_test: false
      group_by: []
      train_where: {}
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests:
        generated-affine:
          name: generated-affine
          path: null
          where: {}
          rotation: 0.0
          test_size: null
          scale: null
          shear: null
          occlusion: null
          noise: null
          attack: null
          epsilon: null
          steps: null
      ood: null
    model:
      name: uncertain
      stem: strided
      stem_stage: null
      stem_frozen: true
      depth: 1
      widths: [64, 8, 8]
      kernels: [5, 3, 3]
      strides: [2, 1]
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
      recipe: ours
      epochs: 16
      batch_size: 128
      optimizer: muon
      lr: 0.015
      weight_decay: 0.1
      label_smoothing: 0.1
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
      shift: 8
      rotation: 0.0
      train_rotation: 0.0
      flip: false
      brightness: 0.0
      contrast: 0.0
      scale: 0.0
      shear: 0.0
      standardise: false
      split_seed: 0
      val_size: 5000
      affine_val: false
      test_size: null
      train_size: null
      redraw: false
      folds: null
      refit: true
      match_on_test: false
      group_by: []
      train_where: {}
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests:
        generated-affine:
          name: generated-affine
          path: null
          where: {}
          rotation: 0.0
          test_size: null
          scale: null
          shear: null
          occlusion: null
          noise: null
          attack: null
          epsilon: null
          steps: null
      ood: null
    model:
      name: uncertain
      stem: strided
      stem_stage: null
      stem_frozen: true
      depth: 1
      widths: [64, 8, 8]
      kernels: [5, 3, 3]
      strides: [2, 1]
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
      recipe: ours
      epochs: 16
      batch_size: 128
      optimizer: muon
      lr: 0.015
      weight_decay: 0.1
      label_smoothing: 0.1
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
      shift: 8
      rotation: 0.0
      train_rotation: 0.0
      flip: false
      brightness: 0.0
      contrast: 0.0
      scale: 0.0
      shear: 0.0
      standardise: false
      split_seed: 0
      val_size: 5000
      affine_val: false
      test_size: null
      train_size: null
      redraw: false
      folds: null
      refit: true
      match_on_test: false
      group_by: []
      train_where: {}
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests:
        generated-affine:
          name: generated-affine
          path: null
          where: {}
          rotation: 0.0
          test_size: null
          scale: null
          shear: null
          occlusion: null
          noise: null
          attack: null
          epsilon: null
          steps: null
      ood: null
    model:
      name: pooled_cnn
      filters: [16, 32, 32, 32, 64, 64, 40]
      downsample: [1, 2, 5]
    train:
      recipe: ours
      epochs: 16
      batch_size: 128
      optimizer: muon
      lr: 0.015
      weight_decay: 0.1
      label_smoothing: 0.1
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
      shift: 6
      rotation: 0.0
      train_rotation: 0.0
      flip: false
      brightness: 0.0
      contrast: 0.0
      scale: 0.0
      shear: 0.0
      standardise: false
      split_seed: 0
      val_size: 5000
      affine_val: false
      test_size: null
      train_size: null
      redraw: false
      folds: null
      refit: true
      match_on_test: false
      group_by: []
      train_where: {}
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests:
        generated-affine:
          name: generated-affine
          path: null
          where: {}
          rotation: 0.0
          test_size: null
          scale: null
          shear: null
          occlusion: null
          noise: null
          attack: null
          epsilon: null
          steps: null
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
      epochs: 8
      batch_size: 128
      optimizer: adam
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
