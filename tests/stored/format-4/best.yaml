name: past-best
variants:
  searched:
    data:
      name: digits
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 8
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
      val_size: 60
      affine_val: false
      test_size: 60
      train_size: 64
      redraw: false
      folds: null
      refit: false
      match_on_test: false
      group_by: []
      train_where: {}
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests:
        noisy:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: null
          scale: null
          shear: null
          occlusion: null
          noise: 0.3
          attack: null
          epsilon: null
          steps: null
      ood: null
    model:
      name: pooled_cnn
      filters: [8, 8]
      downsample: []
    train:
      recipe: null
      epochs: 4
      batch_size: 16
      optimizer: adam
      precision: float32
      lr: 0.04231363307515567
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
      gpus_per_worker: 0.0
      parallel_runs: auto
      cuda_graph: auto
      triton: auto
      tf32: auto
      pack_gpus: auto
  fixed:
    data:
      name: digits
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 8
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
      val_size: 60
      affine_val: false
      test_size: 60
      train_size: 64
      redraw: false
      folds: null
      refit: false
      match_on_test: false
      group_by: []
      train_where: {}
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests:
        noisy:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: null
          scale: null
          shear: null
          occlusion: null
          noise: 0.3
          attack: null
          epsilon: null
          steps: null
      ood: null
    model:
      name: pooled_cnn
      filters: [8, 8]
      downsample: []
    train:
      recipe: null
      epochs: 4
      batch_size: 16
      optimizer: adam
      precision: float32
      lr: 0.05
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
      gpus_per_worker: 0.0
      parallel_runs: auto
      cuda_graph: auto
      triton: auto
      tf32: auto
      pack_gpus: auto
