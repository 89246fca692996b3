name: compare-models-small-best
variants:
  uncertain:
    data:
      name: smallnorb
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 24
      fit: pad
      resize: 36
      stored_size: null
      shift: 6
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
      test_size: 5000
      train_size: null
      redraw: false
      folds: null
      refit: false
      match_on_test: false
      group_by: [label, instance]
      train_where: {}
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests:
        noise:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: null
          noise: 0.05
          attack: null
          epsilon: null
          steps: null
        occlusion:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: 0.01
          noise: null
          attack: null
          epsilon: null
          steps: null
        shear:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: 0.3
          occlusion: null
          noise: null
          attack: null
          epsilon: null
          steps: null
        fgsm:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: null
          noise: null
          attack: fgsm
          epsilon: 0.01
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
      concentration: 10.0
      initial_concentration: null
      normalise_over: objects
      share_connections: false
      activation: entropy
      weight_posterior: point
      weight_prior_deviation: 1.0
    train:
      recipe: null
      epochs: 12
      batch_size: 64
      optimizer: adam
      precision: float32
      lr: 0.025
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
    metrics: [routing]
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
      size: 24
      fit: pad
      resize: 36
      stored_size: null
      shift: 6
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
      test_size: 5000
      train_size: null
      redraw: false
      folds: null
      refit: false
      match_on_test: false
      group_by: [label, instance]
      train_where: {}
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests:
        noise:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: null
          noise: 0.05
          attack: null
          epsilon: null
          steps: null
        occlusion:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: 0.01
          noise: null
          attack: null
          epsilon: null
          steps: null
        shear:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: 0.3
          occlusion: null
          noise: null
          attack: null
          epsilon: null
          steps: null
        fgsm:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: null
          noise: null
          attack: fgsm
          epsilon: 0.01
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
      prior: uniform
      concentration: 1.0
      initial_concentration: null
      normalise_over: objects
      share_connections: false
      activation: entropy
      weight_posterior: point
      weight_prior_deviation: 1.0
    train:
      recipe: null
      epochs: 12
      batch_size: 64
      optimizer: adam
      precision: float32
      lr: 0.08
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
    metrics: [routing]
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
      size: 24
      fit: pad
      resize: 36
      stored_size: null
      shift: 6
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
      test_size: 5000
      train_size: null
      redraw: false
      folds: null
      refit: false
      match_on_test: false
      group_by: [label, instance]
      train_where: {}
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests:
        noise:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: null
          noise: 0.05
          attack: null
          epsilon: null
          steps: null
        occlusion:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: 0.01
          noise: null
          attack: null
          epsilon: null
          steps: null
        shear:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: 0.3
          occlusion: null
          noise: null
          attack: null
          epsilon: null
          steps: null
        fgsm:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: null
          noise: null
          attack: fgsm
          epsilon: 0.01
          steps: null
      ood: null
    model:
      name: pooled_cnn
      filters: [24, 32, 48, 48, 48]
      downsample: [1, 3]
    train:
      recipe: null
      epochs: 12
      batch_size: 64
      optimizer: adam
      precision: float32
      lr: 0.025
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
    metrics: [routing]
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
  em:
    data:
      name: smallnorb
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 24
      fit: pad
      resize: 36
      stored_size: null
      shift: 6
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
      test_size: 5000
      train_size: null
      redraw: false
      folds: null
      refit: false
      match_on_test: false
      group_by: [label, instance]
      train_where: {}
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests:
        noise:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: null
          noise: 0.05
          attack: null
          epsilon: null
          steps: null
        occlusion:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: 0.01
          noise: null
          attack: null
          epsilon: null
          steps: null
        shear:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: 0.3
          occlusion: null
          noise: null
          attack: null
          epsilon: null
          steps: null
        fgsm:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: null
          noise: null
          attack: fgsm
          epsilon: 0.01
          steps: null
      ood: null
    model:
      name: em_authors
      stem: conv
      stem_stage: null
      stem_frozen: true
      depth: 1
      widths: [32, 8, 32]
      kernels: [5, 3, 3]
      strides: [2, 2, 1]
      padding: [0, 0, 0]
      pose_size: 4
      input_norm: false
      matrix_init: normal
      pose_norm: false
      activation_norm: false
      probabilities: softmax
      loss: spread
      reconstruction: 0.0
      coordinate_addition: true
      iterations: 3
      inverse_temperature: 0.01
      extra_variance: 0.0005
      margin_rise: 0.0
    train:
      recipe: null
      epochs: 12
      batch_size: 32
      optimizer: adam
      precision: float32
      lr: 0.002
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
    metrics: [routing]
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
  vb:
    data:
      name: smallnorb
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 24
      fit: pad
      resize: 36
      stored_size: null
      shift: 6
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
      test_size: 5000
      train_size: null
      redraw: false
      folds: null
      refit: false
      match_on_test: false
      group_by: [label, instance]
      train_where: {}
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests:
        noise:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: null
          noise: 0.05
          attack: null
          epsilon: null
          steps: null
        occlusion:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: 0.01
          noise: null
          attack: null
          epsilon: null
          steps: null
        shear:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: 0.3
          occlusion: null
          noise: null
          attack: null
          epsilon: null
          steps: null
        fgsm:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: null
          noise: null
          attack: fgsm
          epsilon: 0.01
          steps: null
      ood: null
    model:
      name: vb_authors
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
      pose_norm: by_type
      activation_norm: true
      probabilities: softmax_of_activations
      loss: cross_entropy
      reconstruction: 0.0
      coordinate_addition: true
      iterations: 3
    train:
      recipe: null
      epochs: 12
      batch_size: 64
      optimizer: adam
      precision: float32
      lr: 0.002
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
    metrics: [routing]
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
  dynamic:
    data:
      name: smallnorb
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 24
      fit: pad
      resize: 36
      stored_size: null
      shift: 6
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
      test_size: 5000
      train_size: null
      redraw: false
      folds: null
      refit: false
      match_on_test: false
      group_by: [label, instance]
      train_where: {}
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests:
        noise:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: null
          noise: 0.05
          attack: null
          epsilon: null
          steps: null
        occlusion:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: 0.01
          noise: null
          attack: null
          epsilon: null
          steps: null
        shear:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: 0.3
          occlusion: null
          noise: null
          attack: null
          epsilon: null
          steps: null
        fgsm:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: null
          noise: null
          attack: fgsm
          epsilon: 0.01
          steps: null
      ood: null
    model:
      name: dynamic_authors
      stem: conv
      stem_stage: null
      stem_frozen: true
      depth: 0
      widths: [16, 4]
      kernels: [5, 3, 3]
      strides: [2, 2, 1]
      padding: [0, 0, 0]
      pose_size: 4
      input_norm: false
      matrix_init: normal
      pose_norm: false
      activation_norm: false
      probabilities: proportional
      loss: margin
      reconstruction: 0.0005
      iterations: 3
      primary_size: 8
    train:
      recipe: null
      epochs: 12
      batch_size: 64
      optimizer: adam
      precision: float32
      lr: 0.025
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
    metrics: [routing]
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
  self_routing:
    data:
      name: smallnorb
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 24
      fit: pad
      resize: 36
      stored_size: null
      shift: 6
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
      test_size: 5000
      train_size: null
      redraw: false
      folds: null
      refit: false
      match_on_test: false
      group_by: [label, instance]
      train_where: {}
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests:
        noise:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: null
          noise: 0.05
          attack: null
          epsilon: null
          steps: null
        occlusion:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: 0.01
          noise: null
          attack: null
          epsilon: null
          steps: null
        shear:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: 0.3
          occlusion: null
          noise: null
          attack: null
          epsilon: null
          steps: null
        fgsm:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: null
          noise: null
          attack: fgsm
          epsilon: 0.01
          steps: null
      ood: null
    model:
      name: self_routing_authors
      stem: conv
      stem_stage: null
      stem_frozen: true
      depth: 0
      widths: [24, 8]
      kernels: [5, 3, 3]
      strides: [2, 1]
      padding: [0, 1]
      pose_size: 4
      input_norm: false
      matrix_init: normal
      pose_norm: true
      activation_norm: false
      probabilities: proportional
      loss: cross_entropy
      reconstruction: 0.0
    train:
      recipe: null
      epochs: 12
      batch_size: 64
      optimizer: adam
      precision: float32
      lr: 0.025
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
    metrics: [routing]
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
  inverted_attention:
    data:
      name: smallnorb
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 24
      fit: pad
      resize: 36
      stored_size: null
      shift: 6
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
      test_size: 5000
      train_size: null
      redraw: false
      folds: null
      refit: false
      match_on_test: false
      group_by: [label, instance]
      train_where: {}
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests:
        noise:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: null
          noise: 0.05
          attack: null
          epsilon: null
          steps: null
        occlusion:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: 0.01
          noise: null
          attack: null
          epsilon: null
          steps: null
        shear:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: 0.3
          occlusion: null
          noise: null
          attack: null
          epsilon: null
          steps: null
        fgsm:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: null
          noise: null
          attack: fgsm
          epsilon: 0.01
          steps: null
      ood: null
    model:
      name: inverted_attention_authors
      stem: conv
      stem_stage: null
      stem_frozen: true
      depth: null
      widths: [16, 8, 8, 8]
      kernels: [5, 3, 3]
      strides: [2, 2, 1]
      padding: [0, 0, 0]
      pose_size: 4
      input_norm: false
      matrix_init: normal
      pose_norm: false
      activation_norm: false
      probabilities: softmax
      loss: cross_entropy
      reconstruction: 0.0
      iterations: 2
    train:
      recipe: null
      epochs: 12
      batch_size: 64
      optimizer: adam
      precision: float32
      lr: 0.025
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
    metrics: [routing]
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
  heinsen:
    data:
      name: smallnorb
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 24
      fit: pad
      resize: 36
      stored_size: null
      shift: 6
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
      test_size: 5000
      train_size: null
      redraw: false
      folds: null
      refit: false
      match_on_test: false
      group_by: [label, instance]
      train_where: {}
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests:
        noise:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: null
          noise: 0.05
          attack: null
          epsilon: null
          steps: null
        occlusion:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: 0.01
          noise: null
          attack: null
          epsilon: null
          steps: null
        shear:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: 0.3
          occlusion: null
          noise: null
          attack: null
          epsilon: null
          steps: null
        fgsm:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: null
          noise: null
          attack: fgsm
          epsilon: 0.01
          steps: null
      ood: null
    model:
      name: heinsen
      stem: conv
      stem_stage: null
      stem_frozen: true
      depth: 1
      widths: [24, 16, 64]
      kernels: [5, 3, 3]
      strides: [2, 2, 1]
      padding: [0, 0, 0]
      pose_size: 4
      input_norm: false
      matrix_init: normal
      pose_norm: false
      activation_norm: false
      probabilities: softmax
      loss: cross_entropy
      reconstruction: 0.0
      iterations: 3
    train:
      recipe: null
      epochs: 12
      batch_size: 32
      optimizer: adam
      precision: float32
      lr: 0.002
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
    metrics: [routing]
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
  em ours:
    data:
      name: smallnorb
      path: null
      root: null
      label_column: null
      name_pattern: null
      skip_unreadable: false
      white: null
      size: 24
      fit: pad
      resize: 36
      stored_size: null
      shift: 6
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
      test_size: 5000
      train_size: null
      redraw: false
      folds: null
      refit: false
      match_on_test: false
      group_by: [label, instance]
      train_where: {}
      novel_val: false
      pairs: 1000
      test_pairs: 1
      tests:
        noise:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: null
          noise: 0.05
          attack: null
          epsilon: null
          steps: null
        occlusion:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: 0.01
          noise: null
          attack: null
          epsilon: null
          steps: null
        shear:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: 0.3
          occlusion: null
          noise: null
          attack: null
          epsilon: null
          steps: null
        fgsm:
          name: null
          path: null
          where: {}
          rotation: 0.0
          test_size: 1000
          scale: null
          shear: null
          occlusion: null
          noise: null
          attack: fgsm
          epsilon: 0.01
          steps: null
      ood: null
    model:
      name: em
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
      loss: spread
      reconstruction: 0.0
      iterations: 3
      inverse_temperature: 0.1
      extra_variance: 0.5
    train:
      recipe: null
      epochs: 12
      batch_size: 64
      optimizer: adam
      precision: float32
      lr: 0.007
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
    metrics: [routing]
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
