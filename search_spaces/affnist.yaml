# The paper's Table 3: MNIST placed at random on 40×40, tested on affNIST.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 4.2.
# Command:  capsweep run affnist [train.recipe=ours]
#           Without affNIST's file: capsweep run affnist data.tests=generated-affine
# Cost:     15 runs of up to 100 epochs of MNIST. It is meant for GPUs.
# Paper:    matched at 0.8%, affNIST errors of 5.02, 4.17, 3.88 and 3.46% for the four widths.
#           Trained to the end, the widest has 0.28% on MNIST and 2.31% on affNIST.
# Expected: not run on the official affNIST.
name: affnist
data:
  name: mnist
  size: 40
  resize: 28 # so the digit may land anywhere on the canvas; there is no other augmentation
  tests: [affnist]
train:
  recipe: paper # or ours
  epochs: 100
seeds: 3
variants:
  matched 32-8-8-8: {model.widths: [32, 8, 8, 8], train.target_error: 0.8}
  matched 64-8-16-16: {model.widths: [64, 8, 16, 16], train.target_error: 0.8}
  matched 64-16-16-16: {model.widths: [64, 16, 16, 16], train.target_error: 0.8}
  matched 128-16-32-32: {model.widths: [128, 16, 32, 32], train.target_error: 0.8}
  to the end 128-16-32-32: {model.widths: [128, 16, 32, 32], data.refit: true}
