# CIFAR-10 without pretraining, on a GPU. It aims past the best published capsule networks.
#
# Source:   the images of Krizhevsky, 2009. It is cifar10-small, made wider and longer.
# Command:  capsweep run cifar10-gpu
# Cost:     46 whole runs of 200 epochs. It is meant for GPUs.
# Expected: not run. DeepCaps has 92.7%, and inverted attention 94.85%.
name: cifar10-gpu
data: {name: cifar10, val_size: 5000, shift: 4, flip: true, standardise: false, refit: true}
train:
  recipe: general
  epochs: 200
  batch_size: 256
  label_smoothing: 0.1
  mixup: 0.2
  precision: bfloat16
seeds: 3
search:
  budget: 20
  space:
    train.lr: {low: 2e-3, high: 0.03, log: true}
    train.weight_decay: {low: 0.02, high: 0.5, log: true}
    train.mixup: {low: 0.1, high: 1}
    data.scale: {low: 0, high: 0.25}
    data.contrast: {low: 0, high: 0.5}
variants:
  capsules:
    model: {widths: [512, 16, 16], depth: 1, strides: [1, 1]}
  resnet20:
    model: {name: resnet20, base_filters: 64}
table:
  rows: config
  metrics: [params, test_accuracy]
  spread: bootstrap
  baseline: resnet20
