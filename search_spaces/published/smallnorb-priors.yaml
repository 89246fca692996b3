# Does learned routing beat uniform routing, and at which concentration and β?
#
# Source:   the network, augmentation and azimuth split of De Sousa Ribeiro, Leontidis and Kollias,
#           NeurIPS 2020, section 4.1. The optimiser and the values below are ours.
# Command:  capsweep run smallnorb-priors
#           Then capsweep report results/smallnorb-priors
# Cost:     about 25 minutes on two CPU cores.
# Expected: see results/published/smallnorb-priors.
name: smallnorb-priors
data:
  name: smallnorb
  refit: true # all five training objects of each class
  train_where:
    azimuth: [300, 320, 340, 0, 20, 40]
  standardise: after_crop
  brightness: 1
  contrast: 0.5
model:
  widths: [32, 8, 8, 8]
train:
  recipe: ours
  epochs: 20
  batch_size: 64
  optimizer: adamw
  weight_decay: 0.2
  label_smoothing: 0.1
seeds: 3
variants:
  uniform: {model.prior: uniform}
  concentration 1, beta 1: {model.concentration: 1, train.beta: 1}
  concentration 10, beta 1: {model.concentration: 10, train.beta: 1}
  concentration 100, beta 1: {model.concentration: 100, train.beta: 1}
  concentration 1, beta 0.01: {model.concentration: 1, train.beta: 0.01}
  concentration 10, beta 0.01: {model.concentration: 10, train.beta: 0.01}
  concentration 100, beta 0.01: {model.concentration: 100, train.beta: 0.01}
table:
  rows: config
  metrics: [train_error, kl, tests]
  baseline: uniform
  formats: [text, md, latex] # CSV and JSON keep every column
