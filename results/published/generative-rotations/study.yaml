name: generative-rotations
variants:
  generative data.rotation=0:
    data:
      name: mnist
      path: null
      root: null
      size: 28
      resize: null
      stored_size: null
      shift: 2
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 200
      test_size: 2000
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
      name: generative
      parts: 16
      objects: 32
      template: 9
      window: 14
      widths: [16, 32, 32]
      hidden: 256
      noise: 0.12
      middle: []
      temperature: 0.5
      balance: 150.0
    train:
      recipe: null
      epochs: 3
      batch_size: 64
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
  generative data.rotation=90:
    data:
      name: mnist
      path: null
      root: null
      size: 28
      resize: null
      stored_size: null
      shift: 2
      rotation: 90.0
      standardise: false
      split_seed: 0
      val_size: 200
      test_size: 2000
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
      name: generative
      parts: 16
      objects: 32
      template: 9
      window: 14
      widths: [16, 32, 32]
      hidden: 256
      noise: 0.12
      middle: []
      temperature: 0.5
      balance: 150.0
    train:
      recipe: null
      epochs: 3
      batch_size: 64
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
  generative data.rotation=180:
    data:
      name: mnist
      path: null
      root: null
      size: 28
      resize: null
      stored_size: null
      shift: 2
      rotation: 180.0
      standardise: false
      split_seed: 0
      val_size: 200
      test_size: 2000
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
      name: generative
      parts: 16
      objects: 32
      template: 9
      window: 14
      widths: [16, 32, 32]
      hidden: 256
      noise: 0.12
      middle: []
      temperature: 0.5
      balance: 150.0
    train:
      recipe: null
      epochs: 3
      batch_size: 64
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
  scae data.rotation=0:
    data:
      name: mnist
      path: null
      root: null
      size: 28
      resize: null
      stored_size: null
      shift: 2
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 200
      test_size: 2000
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
      name: scae
      parts: 16
      objects: 32
      template: 9
      window: 14
      widths: [16, 32, 32]
      hidden: 256
      noise: 0.2
      features: 8
      set_layers: 1
      set_width: 16
      code: 32
      object_hidden: 32
      presence_noise: 4.0
      active_objects: 4.3
      prior_within: 2.0
      prior_between: 3.0
      posterior_within: 3.0
      posterior_between: 30.0
      deformation: 1000.0
    train:
      recipe: null
      epochs: 3
      batch_size: 64
      lr: 0.0015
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
  scae data.rotation=90:
    data:
      name: mnist
      path: null
      root: null
      size: 28
      resize: null
      stored_size: null
      shift: 2
      rotation: 90.0
      standardise: false
      split_seed: 0
      val_size: 200
      test_size: 2000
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
      name: scae
      parts: 16
      objects: 32
      template: 9
      window: 14
      widths: [16, 32, 32]
      hidden: 256
      noise: 0.2
      features: 8
      set_layers: 1
      set_width: 16
      code: 32
      object_hidden: 32
      presence_noise: 4.0
      active_objects: 4.3
      prior_within: 2.0
      prior_between: 3.0
      posterior_within: 3.0
      posterior_between: 30.0
      deformation: 1000.0
    train:
      recipe: null
      epochs: 3
      batch_size: 64
      lr: 0.0015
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
  scae data.rotation=180:
    data:
      name: mnist
      path: null
      root: null
      size: 28
      resize: null
      stored_size: null
      shift: 2
      rotation: 180.0
      standardise: false
      split_seed: 0
      val_size: 200
      test_size: 2000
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
      name: scae
      parts: 16
      objects: 32
      template: 9
      window: 14
      widths: [16, 32, 32]
      hidden: 256
      noise: 0.2
      features: 8
      set_layers: 1
      set_width: 16
      code: 32
      object_hidden: 32
      presence_noise: 4.0
      active_objects: 4.3
      prior_within: 2.0
      prior_between: 3.0
      posterior_within: 3.0
      posterior_between: 30.0
      deformation: 1000.0
    train:
      recipe: null
      epochs: 3
      batch_size: 64
      lr: 0.0015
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
  vae data.rotation=0:
    data:
      name: mnist
      path: null
      root: null
      size: 28
      resize: null
      stored_size: null
      shift: 2
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 200
      test_size: 2000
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
      name: vae
      latent: 128
      widths: [16, 32, 32]
      hidden: 128
      noise: 0.12
    train:
      recipe: null
      epochs: 3
      batch_size: 64
      lr: 0.003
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
  vae data.rotation=90:
    data:
      name: mnist
      path: null
      root: null
      size: 28
      resize: null
      stored_size: null
      shift: 2
      rotation: 90.0
      standardise: false
      split_seed: 0
      val_size: 200
      test_size: 2000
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
      name: vae
      latent: 128
      widths: [16, 32, 32]
      hidden: 128
      noise: 0.12
    train:
      recipe: null
      epochs: 3
      batch_size: 64
      lr: 0.003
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
  vae data.rotation=180:
    data:
      name: mnist
      path: null
      root: null
      size: 28
      resize: null
      stored_size: null
      shift: 2
      rotation: 180.0
      standardise: false
      split_seed: 0
      val_size: 200
      test_size: 2000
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
      name: vae
      latent: 128
      widths: [16, 32, 32]
      hidden: 128
      noise: 0.12
    train:
      recipe: null
      epochs: 3
      batch_size: 64
      lr: 0.003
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
  uncertain data.rotation=0:
    data:
      name: mnist
      path: null
      root: null
      size: 28
      resize: null
      stored_size: null
      shift: 2
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 200
      test_size: 2000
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
  uncertain data.rotation=90:
    data:
      name: mnist
      path: null
      root: null
      size: 28
      resize: null
      stored_size: null
      shift: 2
      rotation: 90.0
      standardise: false
      split_seed: 0
      val_size: 200
      test_size: 2000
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
  uncertain data.rotation=180:
    data:
      name: mnist
      path: null
      root: null
      size: 28
      resize: null
      stored_size: null
      shift: 2
      rotation: 180.0
      standardise: false
      split_seed: 0
      val_size: 200
      test_size: 2000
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
  cnn data.rotation=0:
    data:
      name: mnist
      path: null
      root: null
      size: 28
      resize: null
      stored_size: null
      shift: 2
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 200
      test_size: 2000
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
      filters: [16, 32, 64]
      hidden: 128
      dropout: 0.5
    train:
      recipe: null
      epochs: 3
      batch_size: 64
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
  cnn data.rotation=90:
    data:
      name: mnist
      path: null
      root: null
      size: 28
      resize: null
      stored_size: null
      shift: 2
      rotation: 90.0
      standardise: false
      split_seed: 0
      val_size: 200
      test_size: 2000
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
      filters: [16, 32, 64]
      hidden: 128
      dropout: 0.5
    train:
      recipe: null
      epochs: 3
      batch_size: 64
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
  cnn data.rotation=180:
    data:
      name: mnist
      path: null
      root: null
      size: 28
      resize: null
      stored_size: null
      shift: 2
      rotation: 180.0
      standardise: false
      split_seed: 0
      val_size: 200
      test_size: 2000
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
      filters: [16, 32, 64]
      hidden: 128
      dropout: 0.5
    train:
      recipe: null
      epochs: 3
      batch_size: 64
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
