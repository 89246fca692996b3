name: mnist-models-best
variants:
  uncertain:
    data:
      name: mnist
      path: null
      root: null
      size: 24
      resize: null
      stored_size: null
      shift: 2
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 500
      test_size: null
      train_size: 3000
      redraw: false
      refit: false
      group_by: []
      train_where: {}
      pairs: 1000
      test_pairs: 1
      tests: {}
      ood: null
    model:
      name: uncertain
      depth: null
      widths: [32, 8, 8, 8]
      kernels: [5, 3, 3]
      strides: [2, 2, 1]
      padding: [0, 0, 0]
      pose_size: 4
      input_norm: false
      pose_norm: true
      activation_norm: true
      probabilities: softmax
      loss: cross_entropy
      prior: dirichlet
      concentration: 1.0
      initial_concentration: null
      normalise_over: objects
      activation: entropy
      weight_posterior: point
      weight_prior_deviation: 1.0
    train:
      recipe: null
      epochs: 3
      batch_size: 32
      lr: 0.01
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 100
      schedule: cosine
      target_error: null
      check_every: null
      decoys: 0.0
      eval_samples: 0
    seeds: [0, 1, 2]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: false
      triton: false
      tf32: false
      pack_gpus: false
  uncertain at concentration 10:
    data:
      name: mnist
      path: null
      root: null
      size: 24
      resize: null
      stored_size: null
      shift: 2
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 500
      test_size: null
      train_size: 3000
      redraw: false
      refit: false
      group_by: []
      train_where: {}
      pairs: 1000
      test_pairs: 1
      tests: {}
      ood: null
    model:
      name: uncertain
      depth: null
      widths: [32, 8, 8, 8]
      kernels: [5, 3, 3]
      strides: [2, 2, 1]
      padding: [0, 0, 0]
      pose_size: 4
      input_norm: false
      pose_norm: true
      activation_norm: true
      probabilities: softmax
      loss: cross_entropy
      prior: dirichlet
      concentration: 10.0
      initial_concentration: null
      normalise_over: objects
      activation: entropy
      weight_posterior: point
      weight_prior_deviation: 1.0
    train:
      recipe: null
      epochs: 3
      batch_size: 32
      lr: 0.01
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 100
      schedule: cosine
      target_error: null
      check_every: null
      decoys: 0.0
      eval_samples: 0
    seeds: [0, 1, 2]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: false
      triton: false
      tf32: false
      pack_gpus: false
  em:
    data:
      name: mnist
      path: null
      root: null
      size: 24
      resize: null
      stored_size: null
      shift: 2
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 500
      test_size: null
      train_size: 3000
      redraw: false
      refit: false
      group_by: []
      train_where: {}
      pairs: 1000
      test_pairs: 1
      tests: {}
      ood: null
    model:
      name: em
      depth: null
      widths: [32, 8, 8, 8]
      kernels: [5, 3, 3]
      strides: [2, 2, 1]
      padding: [0, 0, 0]
      pose_size: 4
      input_norm: false
      pose_norm: true
      activation_norm: true
      probabilities: softmax
      loss: spread
      iterations: 3
      inverse_temperature: 0.1
      extra_variance: 0.5
    train:
      recipe: null
      epochs: 3
      batch_size: 32
      lr: 0.01
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 100
      schedule: cosine
      target_error: null
      check_every: null
      decoys: 0.0
      eval_samples: 0
    seeds: [0, 1, 2]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: false
      triton: false
      tf32: false
      pack_gpus: false
  vb:
    data:
      name: mnist
      path: null
      root: null
      size: 24
      resize: null
      stored_size: null
      shift: 2
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 500
      test_size: null
      train_size: 3000
      redraw: false
      refit: false
      group_by: []
      train_where: {}
      pairs: 1000
      test_pairs: 1
      tests: {}
      ood: null
    model:
      name: vb
      depth: null
      widths: [32, 8, 8, 8]
      kernels: [5, 3, 3]
      strides: [2, 2, 1]
      padding: [0, 0, 0]
      pose_size: 4
      input_norm: false
      pose_norm: true
      activation_norm: true
      probabilities: softmax
      loss: cross_entropy
      iterations: 3
    train:
      recipe: null
      epochs: 3
      batch_size: 32
      lr: 0.005
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 100
      schedule: cosine
      target_error: null
      check_every: null
      decoys: 0.0
      eval_samples: 0
    seeds: [0, 1, 2]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: false
      triton: false
      tf32: false
      pack_gpus: false
  dynamic:
    data:
      name: mnist
      path: null
      root: null
      size: 24
      resize: null
      stored_size: null
      shift: 2
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 500
      test_size: null
      train_size: 3000
      redraw: false
      refit: false
      group_by: []
      train_where: {}
      pairs: 1000
      test_pairs: 1
      tests: {}
      ood: null
    model:
      name: dynamic
      depth: null
      widths: [32, 8, 8, 8]
      kernels: [5, 3, 3]
      strides: [2, 2, 1]
      padding: [0, 0, 0]
      pose_size: 4
      input_norm: false
      pose_norm: false
      activation_norm: false
      probabilities: proportional
      loss: margin
      iterations: 3
    train:
      recipe: null
      epochs: 3
      batch_size: 32
      lr: 0.01
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 100
      schedule: cosine
      target_error: null
      check_every: null
      decoys: 0.0
      eval_samples: 0
    seeds: [0, 1, 2]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: false
      triton: false
      tf32: false
      pack_gpus: false
  self_routing:
    data:
      name: mnist
      path: null
      root: null
      size: 24
      resize: null
      stored_size: null
      shift: 2
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 500
      test_size: null
      train_size: 3000
      redraw: false
      refit: false
      group_by: []
      train_where: {}
      pairs: 1000
      test_pairs: 1
      tests: {}
      ood: null
    model:
      name: self_routing
      depth: null
      widths: [32, 8, 8, 8]
      kernels: [5, 3, 3]
      strides: [2, 2, 1]
      padding: [0, 0, 0]
      pose_size: 4
      input_norm: false
      pose_norm: true
      activation_norm: false
      probabilities: proportional
      loss: cross_entropy
    train:
      recipe: null
      epochs: 3
      batch_size: 32
      lr: 0.01
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 100
      schedule: cosine
      target_error: null
      check_every: null
      decoys: 0.0
      eval_samples: 0
    seeds: [0, 1, 2]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: false
      triton: false
      tf32: false
      pack_gpus: false
  inverted_attention:
    data:
      name: mnist
      path: null
      root: null
      size: 24
      resize: null
      stored_size: null
      shift: 2
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 500
      test_size: null
      train_size: 3000
      redraw: false
      refit: false
      group_by: []
      train_where: {}
      pairs: 1000
      test_pairs: 1
      tests: {}
      ood: null
    model:
      name: inverted_attention
      depth: null
      widths: [32, 8, 8, 8]
      kernels: [5, 3, 3]
      strides: [2, 2, 1]
      padding: [0, 0, 0]
      pose_size: 4
      input_norm: false
      pose_norm: false
      activation_norm: false
      probabilities: softmax
      loss: cross_entropy
      iterations: 2
    train:
      recipe: null
      epochs: 3
      batch_size: 32
      lr: 0.01
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 100
      schedule: cosine
      target_error: null
      check_every: null
      decoys: 0.0
      eval_samples: 0
    seeds: [0, 1, 2]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: false
      triton: false
      tf32: false
      pack_gpus: false
  cnn:
    data:
      name: mnist
      path: null
      root: null
      size: 24
      resize: null
      stored_size: null
      shift: 2
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 500
      test_size: null
      train_size: 3000
      redraw: false
      refit: false
      group_by: []
      train_where: {}
      pairs: 1000
      test_pairs: 1
      tests: {}
      ood: null
    model:
      name: cnn
      filters: [32, 64, 128]
      hidden: 1024
      dropout: 0.5
    train:
      recipe: null
      epochs: 3
      batch_size: 32
      lr: 0.001
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 100
      schedule: cosine
      target_error: null
      check_every: null
      decoys: 0.0
      eval_samples: 0
    seeds: [0, 1, 2]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: false
      triton: false
      tf32: false
      pack_gpus: false
  resnet20:
    data:
      name: mnist
      path: null
      root: null
      size: 24
      resize: null
      stored_size: null
      shift: 2
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 500
      test_size: null
      train_size: 3000
      redraw: false
      refit: false
      group_by: []
      train_where: {}
      pairs: 1000
      test_pairs: 1
      tests: {}
      ood: null
    model:
      name: resnet20
      base_filters: 16
      blocks: 3
    train:
      recipe: null
      epochs: 3
      batch_size: 32
      lr: 0.01
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 100
      schedule: cosine
      target_error: null
      check_every: null
      decoys: 0.0
      eval_samples: 0
    seeds: [0, 1, 2]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: false
      triton: false
      tf32: false
      pack_gpus: false
