name: affine-search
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
      val_size: 1500
      affine_val: true
      test_size: null
      train_size: 8000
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
      recipe: ours
      epochs: 3
      batch_size: 64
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
      val_size: 1500
      affine_val: true
      test_size: null
      train_size: 8000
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
      pose_norm: true
      activation_norm: true
      probabilities: softmax
      loss: cross_entropy
      prior: dirichlet
      initial_concentration: null
      normalise_over: objects
      activation: entropy
      weight_posterior: point
      weight_prior_deviation: 1.0
    train:
      recipe: ours
      epochs: 3
      batch_size: 64
      beta_schedule: constant
      beta_ramp: 0.5
      warmup_steps: 100
      schedule: cosine
      target_error: null
      check_every: null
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
    search:
      trials: 24
      sampler: tpe
      objective: [val_affine_error]
      pruner: asha
      seeds: 1
      finalists: 3
      finalist_seeds: 2
      sampler_seed: 0
      max_hours: null
      max_params: null
      space:
        model.concentration:
          low: 1.0
          high: 300.0
          log: true
        model.input_norm:
          values: [false, true]
        train.beta:
          low: 0.01
          high: 10.0
          log: true
        train.lr:
          low: 0.003
          high: 0.04
          log: true
        train.decoys:
          values: [0.0, 0.125, 0.3]
table:
  rows: [config]
  metrics: [val_error, val_affine_error]
  baseline: ours
  formats: [text, md, latex]
