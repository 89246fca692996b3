name: eth80-pretrained-best
variants:
  Capsules:
    data:
      name: null
      path: eth80.zip
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 112
      fit: pad
      resize: null
      stored_size: 48
      shift: 2
      rotation: 0.0
      train_rotation: 0.0
      flip: true
      brightness: 0.2
      contrast: 0.4
      scale: 0.0
      shear: 0.0
      standardise: false
      split_seed: 0
      val_size: 0.15
      affine_val: false
      test_size: null
      train_size: null
      redraw: false
      folds: null
      refit: false
      match_on_test: false
      group_by: auto
      train_where: {}
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests: {}
      ood: null
    model:
      name: uncertain
      stem: timm:resnet18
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
      recipe: general
      epochs: 9
      batch_size: 64
      optimizer: muon
      precision: float32
      lr: 0.01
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
  CNN:
    data:
      name: null
      path: eth80.zip
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 48
      fit: pad
      resize: null
      stored_size: null
      shift: 2
      rotation: 0.0
      train_rotation: 0.0
      flip: true
      brightness: 0.2
      contrast: 0.4
      scale: 0.0
      shear: 0.0
      standardise: false
      split_seed: 0
      val_size: 0.15
      affine_val: false
      test_size: null
      train_size: null
      redraw: false
      folds: null
      refit: false
      match_on_test: false
      group_by: auto
      train_where: {}
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests: {}
      ood: null
    model:
      name: pooled_cnn
      filters: [16, 16, 16, 16, 32, 32, 32, 64, 64, 64]
      downsample: [2, 5, 8]
    train:
      recipe: general
      epochs: 44
      batch_size: 64
      optimizer: muon
      precision: float32
      lr: 0.01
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
