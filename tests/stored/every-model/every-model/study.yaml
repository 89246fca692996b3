name: every-model
variants:
  uncertain:
    data:
      name: digits
      path: null
      root: null
      size: 17
      resize: null
      stored_size: null
      shift: 1
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 40
      affine_val: false
      test_size: null
      train_size: 96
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
      widths: [4, 2, 2, 2]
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
      epochs: 2
      batch_size: 32
      lr: 0.01
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 0
      schedule: cosine
      target_error: null
      check_every: null
      decoys: 0.0
      eval_samples: 0
    seeds: [0]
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
      name: digits
      path: null
      root: null
      size: 17
      resize: null
      stored_size: null
      shift: 1
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 40
      affine_val: false
      test_size: null
      train_size: 96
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
      widths: [4, 2, 2, 2]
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
      epochs: 2
      batch_size: 32
      lr: 0.01
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 0
      schedule: cosine
      target_error: null
      check_every: null
      decoys: 0.0
      eval_samples: 0
    seeds: [0]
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
      name: digits
      path: null
      root: null
      size: 17
      resize: null
      stored_size: null
      shift: 1
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 40
      affine_val: false
      test_size: null
      train_size: 96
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
      widths: [4, 2, 2, 2]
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
      epochs: 2
      batch_size: 32
      lr: 0.005
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 0
      schedule: cosine
      target_error: null
      check_every: null
      decoys: 0.0
      eval_samples: 0
    seeds: [0]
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
      name: digits
      path: null
      root: null
      size: 17
      resize: null
      stored_size: null
      shift: 1
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 40
      affine_val: false
      test_size: null
      train_size: 96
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
      widths: [4, 2, 2, 2]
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
      epochs: 2
      batch_size: 32
      lr: 0.01
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 0
      schedule: cosine
      target_error: null
      check_every: null
      decoys: 0.0
      eval_samples: 0
    seeds: [0]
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
      name: digits
      path: null
      root: null
      size: 17
      resize: null
      stored_size: null
      shift: 1
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 40
      affine_val: false
      test_size: null
      train_size: 96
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
      widths: [4, 2, 2, 2]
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
      epochs: 2
      batch_size: 32
      lr: 0.01
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 0
      schedule: cosine
      target_error: null
      check_every: null
      decoys: 0.0
      eval_samples: 0
    seeds: [0]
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
      name: digits
      path: null
      root: null
      size: 17
      resize: null
      stored_size: null
      shift: 1
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 40
      affine_val: false
      test_size: null
      train_size: 96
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
      widths: [4, 2, 2, 2]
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
      epochs: 2
      batch_size: 32
      lr: 0.01
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 0
      schedule: cosine
      target_error: null
      check_every: null
      decoys: 0.0
      eval_samples: 0
    seeds: [0]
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
      name: digits
      path: null
      root: null
      size: 17
      resize: null
      stored_size: null
      shift: 1
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 40
      affine_val: false
      test_size: null
      train_size: 96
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
      filters: [2, 2]
      hidden: 8
      dropout: 0.5
    train:
      recipe: null
      epochs: 2
      batch_size: 32
      lr: 0.001
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 0
      schedule: cosine
      target_error: null
      check_every: null
      decoys: 0.0
      eval_samples: 0
    seeds: [0]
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
      name: digits
      path: null
      root: null
      size: 17
      resize: null
      stored_size: null
      shift: 1
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 40
      affine_val: false
      test_size: null
      train_size: 96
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
      base_filters: 2
      blocks: 1
    train:
      recipe: null
      epochs: 2
      batch_size: 32
      lr: 0.01
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 0
      schedule: cosine
      target_error: null
      check_every: null
      decoys: 0.0
      eval_samples: 0
    seeds: [0]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: false
      triton: false
      tf32: false
      pack_gpus: false
  generative:
    data:
      name: digits
      path: null
      root: null
      size: 17
      resize: null
      stored_size: null
      shift: 1
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 40
      affine_val: false
      test_size: null
      train_size: 96
      redraw: false
      refit: false
      group_by: []
      train_where: {}
      pairs: 1000
      test_pairs: 1
      tests: {}
      ood: null
    model:
      name: generative
      parts: 2
      objects: 2
      template: 5
      window: 14
      widths: [2, 2, 2]
      hidden: 4
      noise: 0.12
      middle: []
      temperature: 0.5
      balance: 150.0
    train:
      recipe: null
      epochs: 2
      batch_size: 32
      lr: 0.005
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 0
      schedule: cosine
      target_error: null
      check_every: null
      decoys: 0.0
      eval_samples: 0
    seeds: [0]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: false
      triton: false
      tf32: false
      pack_gpus: false
  scae:
    data:
      name: digits
      path: null
      root: null
      size: 17
      resize: null
      stored_size: null
      shift: 1
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 40
      affine_val: false
      test_size: null
      train_size: 96
      redraw: false
      refit: false
      group_by: []
      train_where: {}
      pairs: 1000
      test_pairs: 1
      tests: {}
      ood: null
    model:
      name: scae
      parts: 2
      objects: 2
      template: 5
      window: 14
      widths: [2, 2, 2]
      hidden: 4
      noise: 0.2
      features: 2
      set_layers: 1
      set_width: 4
      code: 4
      object_hidden: 4
      presence_noise: 4.0
      active_objects: 4.3
      prior_within: 2.0
      prior_between: 3.0
      posterior_within: 3.0
      posterior_between: 30.0
      deformation: 1000.0
    train:
      recipe: null
      epochs: 2
      batch_size: 32
      lr: 0.0015
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 0
      schedule: cosine
      target_error: null
      check_every: null
      decoys: 0.0
      eval_samples: 0
    seeds: [0]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: false
      triton: false
      tf32: false
      pack_gpus: false
  vae:
    data:
      name: digits
      path: null
      root: null
      size: 17
      resize: null
      stored_size: null
      shift: 1
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 40
      affine_val: false
      test_size: null
      train_size: 96
      redraw: false
      refit: false
      group_by: []
      train_where: {}
      pairs: 1000
      test_pairs: 1
      tests: {}
      ood: null
    model:
      name: vae
      latent: 4
      widths: [2, 2, 2]
      hidden: 4
      noise: 0.12
    train:
      recipe: null
      epochs: 2
      batch_size: 32
      lr: 0.003
      beta: 1.0
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 0
      schedule: cosine
      target_error: null
      check_every: null
      decoys: 0.0
      eval_samples: 0
    seeds: [0]
    resources:
      workers: 1
      cpus_per_worker: 1
      gpus_per_worker: auto
      parallel_runs: auto
      cuda_graph: false
      triton: false
      tf32: false
      pack_gpus: false
