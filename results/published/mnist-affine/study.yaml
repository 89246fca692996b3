name: mnist-affine
variants:
  ours:
    data:
      name: mnist
      path: null
      root: null
      size: 40
      resize: 28
      stored_size: null
      shift: 6
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 5000
      affine_val: true
      test_size: null
      train_size: null
      redraw: false
      refit: false
      group_by: []
      train_where: {}
      pairs: 1000
      test_pairs: 1
      tests:
        generated-affine:
          name: generated-affine
          path: null
          where: {}
          rotation: 0.0
          test_size: null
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
      recipe: ours
      epochs: 6
      batch_size: 128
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
  searched:
    data:
      name: mnist
      path: null
      root: null
      size: 40
      resize: 28
      stored_size: null
      shift: 6
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 5000
      affine_val: true
      test_size: null
      train_size: null
      redraw: false
      refit: false
      group_by: []
      train_where: {}
      pairs: 1000
      test_pairs: 1
      tests:
        generated-affine:
          name: generated-affine
          path: null
          where: {}
          rotation: 0.0
          test_size: null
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
      concentration: 140.0
      initial_concentration: null
      normalise_over: objects
      activation: entropy
      weight_posterior: point
      weight_prior_deviation: 1.0
    train:
      recipe: ours
      epochs: 6
      batch_size: 128
      lr: 0.013
      beta: 9.6
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 100
      schedule: cosine
      target_error: null
      check_every: null
      decoys: 0.3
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
table:
  rows: [config]
  metrics: [val_error, val_affine_error, tests]
  formats: [text, md, latex]
