# A search for a recipe that generalises to affine maps, judged on mapped validation images.
#
# Source:   the training set of De Sousa Ribeiro et al., NeurIPS 2020, Table 3, cut to 8,000 images.
# Command:  capsweep run affine-search --no-test
# Cost:     about twenty minutes on two CPU cores.
# Expected: no clear gain over `ours`. Its winner did no better on all of MNIST either.
name: affine-search
data:
  name: mnist
  size: 40
  resize: 28
  train_size: 8000
  val_size: 1500
  affine_val: true
model:
  widths: [32, 8, 8, 8]
train:
  recipe: ours
  epochs: 3
  batch_size: 64
seeds: 3
variants:
  ours: {}
  searched:
    search:
      sampler: tpe
      trials: 24
      objective: val_affine_error
      space:
        model.concentration: {low: 1, high: 300, log: true}
        model.input_norm: [false, true]
        train.beta: {low: 1e-2, high: 10, log: true}
        train.lr: {low: 3e-3, high: 4e-2, log: true}
        train.decoys: [0, 0.125, 0.3]
table:
  rows: config
  metrics: [val_error, val_affine_error]
  baseline: ours
  formats: [text, md, latex] # CSV and JSON keep every column
