# Learned routing against uniform routing and a pooled CNN, in four places where it should win.
#
# Source:   the network of De Sousa Ribeiro et al., NeurIPS 2020, on images of 21 or 24 pixels.
# Command:  capsweep run where-routing-helps
#           Then python scripts/plot_routing.py results/where-routing-helps
# Cost:     about 30 minutes on two CPU cores. For narrower intervals add seeds=10, and for better
#           searches search.budget=12; both keep the finished runs. train.epochs=100 name=long
#           trains every row for longer. Another data.size needs other widths for the rivals.
# Expected: see results/published/where-routing-helps.
#
# In each place the rows have the same images, training and search budget, and parameters within 3%
# of learned routing's. Uniform routing has no posterior, so its layers are wider.
name: where-routing-helps
data:
  size: 21
train:
  recipe: ours
  optimizer: muon
  weight_decay: 0.1
  batch_size: 64
  lr: 0.02
seeds: 5
search:
  budget: 4
  finalists: 0
  space:
    train.lr: {low: 5e-3, high: 6e-2, log: true}
variants:
  "few images: learned":
    model: &learned {widths: [32, 8, 8, 8]}
    data: &few {name: mnist, train_size: 500, val_size: 1000}
    train: &few_training {epochs: 30, batch_size: 32}
    search: &routing
      space:
        model.concentration: {low: 1, high: 100, log: true}
        train.beta: {low: 1e-3, high: 1, log: true}
  "few images: uniform":
    model: &uniform {prior: uniform, widths: [36, 10, 10, 10]}
    data: *few
    train: *few_training
  "few images: CNN":
    model: &cnn {name: pooled_cnn, filters: [20, 32, 32, 34, 34]}
    data: *few
    train: *few_training

  "overlapping: learned": # the paper's one convolution is far from converged in so short a run
    model: &deeper {stem: deeper, depth: 0, widths: [32, 8], padding: 2}
    data: &pairs {name: multimnist, size: 24, train_size: 12000, val_size: 1000, test_pairs: 2}
    train: &pairs_training {epochs: 26, batch_size: 128, weight_decay: 0.02}
    search: *routing
  "overlapping: uniform":
    model: {<<: *deeper, prior: uniform, widths: [32, 12]}
    data: *pairs
    train: *pairs_training
  "overlapping: CNN": # the stem's convolutions, and one more in place of the capsules
    model: {name: pooled_cnn, filters: [16, 32, 32, 32, 32, 32, 32, 28], downsample: [1, 2]}
    data: *pairs
    train: *pairs_training

  "novel views: learned": # its search sees only familiar azimuths, and no image is warped
    model: *learned
    data: &azimuths
      name: smallnorb
      standardise: after_crop
      brightness: 1
      contrast: 0.5
      train_where: {azimuth: [300, 320, 340, 0, 20, 40]}
    train: &azimuths_training {epochs: 14}
    search: *routing
  "novel views: uniform": {model: *uniform, data: *azimuths, train: *azimuths_training}
  "novel views: CNN": {model: *cnn, data: *azimuths, train: *azimuths_training}

  "paper's widths: learned":
    model: {widths: [64, 8, 16, 16]}
    data: &toys {name: smallnorb, standardise: after_crop, brightness: 1, contrast: 0.5, train_size: 8000}
    train: &toys_training {epochs: 12}
    search: *routing
  "paper's widths: uniform":
    model: {prior: uniform, widths: [68, 10, 19, 19]}
    data: *toys
    train: *toys_training
  "paper's widths: CNN":
    model: {name: pooled_cnn, filters: [32, 48, 52, 58, 56]}
    data: *toys
    train: *toys_training
table:
  rows: config
  metrics: [params, test_error, novel_error]
  baseline: learned
  spread: bootstrap
  formats: [text, md, latex] # CSV and JSON keep every column
