# A search for a training recipe, on folds of smallNORB's training objects.
#
# Source:   ours. It has the familiar azimuths of the paper's Table 1, and sees no test image.
# Command:  capsweep run recipe-search --no-test
# Cost:     up to 80 runs of 500 steps.
# Expected: see results/published/recipe-search. Its winner is train.recipe: strong.
name: recipe-search
data:
  name: smallnorb
  train_where:
    azimuth: [300, 320, 340, 0, 20, 40]
  folds: 5 # each holds out one object of every class
  train_size: 4000
  refit: true
model:
  widths: [32, 8, 8, 8]
  concentration: 10
train:
  recipe: none
  epochs: 8
  batch_size: 64
  optimizer: adamw
seeds: 1
search:
  sampler: tpe
  trials: 16
  finalists: 1
  space:
    model.stem: [conv, deep]
    data.standardise: [true, after_crop]
    data.contrast: [0.25, 0.5]
    data.brightness: [0.5, 1]
    data.scale: [0.1, 0.2]
    data.shear: [0.1, 0.2]
    train.mixup: [0, 0.2, 0.4]
    train.label_smoothing: [0, 0.1]
    train.weight_decay: [0.05, 0.2]
