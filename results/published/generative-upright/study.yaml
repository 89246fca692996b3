name: generative-upright
variants:
  generative:
    data:
      name: mnist
      path: null
      root: null
      size: 40
      resize: 28
      stored_size: null
      shift: 2
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 1000
      test_size: null
      train_size: null
      redraw: false
      refit: false
      group_by: []
      train_where: {}
      pairs: 1000
      test_pairs: 1
      tests:
        rotated45:
          name: null
          path: null
          where: {}
          rotation: 45.0
          test_size: 2000
        rotated90:
          name: null
          path: null
          where: {}
          rotation: 90.0
          test_size: 2000
        rotated135:
          name: null
          path: null
          where: {}
          rotation: 135.0
          test_size: 2000
        rotated180:
          name: null
          path: null
          where: {}
          rotation: 180.0
          test_size: 2000
        generated-affine:
          name: generated-affine
          path: null
          where: {}
          rotation: 0.0
          test_size: 2000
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
      epochs: 2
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
  vae:
    data:
      name: mnist
      path: null
      root: null
      size: 40
      resize: 28
      stored_size: null
      shift: 2
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 1000
      test_size: null
      train_size: null
      redraw: false
      refit: false
      group_by: []
      train_where: {}
      pairs: 1000
      test_pairs: 1
      tests:
        rotated45:
          name: null
          path: null
          where: {}
          rotation: 45.0
          test_size: 2000
        rotated90:
          name: null
          path: null
          where: {}
          rotation: 90.0
          test_size: 2000
        rotated135:
          name: null
          path: null
          where: {}
          rotation: 135.0
          test_size: 2000
        rotated180:
          name: null
          path: null
          where: {}
          rotation: 180.0
          test_size: 2000
        generated-affine:
          name: generated-affine
          path: null
          where: {}
          rotation: 0.0
          test_size: 2000
      ood: null
    model:
      name: vae
      latent: 128
      widths: [16, 32, 32]
      hidden: 128
      noise: 0.12
    train:
      recipe: null
      epochs: 1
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
  vae unshifted:
    data:
      name: mnist
      path: null
      root: null
      size: 40
      resize: 28
      stored_size: null
      shift: 0
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 1000
      test_size: null
      train_size: null
      redraw: false
      refit: false
      group_by: []
      train_where: {}
      pairs: 1000
      test_pairs: 1
      tests:
        rotated45:
          name: null
          path: null
          where: {}
          rotation: 45.0
          test_size: 2000
        rotated90:
          name: null
          path: null
          where: {}
          rotation: 90.0
          test_size: 2000
        rotated135:
          name: null
          path: null
          where: {}
          rotation: 135.0
          test_size: 2000
        rotated180:
          name: null
          path: null
          where: {}
          rotation: 180.0
          test_size: 2000
        generated-affine:
          name: generated-affine
          path: null
          where: {}
          rotation: 0.0
          test_size: 2000
      ood: null
    model:
      name: vae
      latent: 128
      widths: [16, 32, 32]
      hidden: 128
      noise: 0.12
    train:
      recipe: null
      epochs: 1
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
  scae:
    data:
      name: mnist
      path: null
      root: null
      size: 40
      resize: 28
      stored_size: null
      shift: 2
      rotation: 0.0
      standardise: false
      split_seed: 0
      val_size: 1000
      test_size: null
      train_size: null
      redraw: false
      refit: false
      group_by: []
      train_where: {}
      pairs: 1000
      test_pairs: 1
      tests:
        rotated45:
          name: null
          path: null
          where: {}
          rotation: 45.0
          test_size: 2000
        rotated90:
          name: null
          path: null
          where: {}
          rotation: 90.0
          test_size: 2000
        rotated135:
          name: null
          path: null
          where: {}
          rotation: 135.0
          test_size: 2000
        rotated180:
          name: null
          path: null
          where: {}
          rotation: 180.0
          test_size: 2000
        generated-affine:
          name: generated-affine
          path: null
          where: {}
          rotation: 0.0
          test_size: 2000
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
      epochs: 1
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
