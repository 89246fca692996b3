# CIFAR-10 without pretraining, on a CPU: capsules beside ResNet-20, with the same training.
#
# Source:   the images of Krizhevsky, 2009. The recipe is ours.
# Command:  capsweep run cifar10-small
#           Without bfloat16 in the processor, add train.precision=float32.
# Cost:     under an hour on two CPU cores.
# Expected: see results/published/cifar10-small.
name: cifar10-small
data: {name: cifar10, size: 32, val_size: 2000, shift: 2, flip: true, standardise: false}
train:
  recipe: ours
  epochs: 24
  batch_size: 256
  optimizer: muon
  lr: 0.015
  weight_decay: 0.1
  label_smoothing: 0.1
  precision: bfloat16
seeds: 1
variants:
  capsules:
    model: {stem: fitted, widths: [192, 16, 16], depth: 1, strides: [1, 1]}
  resnet20:
    model: resnet20
table:
  rows: config
  metrics: [params, val_accuracy, test_accuracy]
  spread: bootstrap
  baseline: resnet20
