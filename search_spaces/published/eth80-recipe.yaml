# Which parts of `recipe: strong` help on colour photographs, by folds of ETH-80's training objects.
#
# Source:   the images of Leibe and Schiele, CVPR 2003, split as in eth80-azimuth.
# Command:  capsweep run eth80-recipe data.path=eth80.zip --no-test
# Cost:     under an hour on two CPU cores.
# Expected: see results/published/eth80-recipe.
name: eth80-recipe
data:
  path: eth80.zip
  size: 28
  group_by: [label, instance]
  folds: 8 # each holds out one object of every class
  novel_val: true
  train_where:
    azimuth: [315, 333, 338, 0, 22, 27, 45]
model:
  widths: [32, 8, 8, 8]
train:
  recipe: strong
  epochs: 100
  batch_size: 32
seeds: 1
variants:
  ours: {train.recipe: ours}
  strong: {}
  no deep stem: {model.stem: conv}
  no standardising: {data: {standardise: false, brightness: 0.2}} # about one deviation of an image
  no jitter: {data: {brightness: 0, contrast: 0}}
  no warps: {data: {scale: 0, shear: 0}}
  no mixup: {train.mixup: 0}
search: # of one point, since only trials are cross-validated
  objective: val_novel_error
  sampler: tpe
  trials: 1
  finalists: 1
  space: {train.lr: [0.01]}
