# One posterior for all positions, beside one for each, on a subset of MNIST.
#
# Source:   Ours.
# Command:  capsweep run mnist-shared
# Cost:     a few minutes on two CPU cores.
# Expected: see results/published/mnist-shared.
name: mnist-shared
data:
  name: mnist
  size: 24
  train_size: 3000
  val_size: 500
model:
  widths: [32, 8, 8, 8]
train:
  recipe: none
  epochs: 3
  batch_size: 32
seeds: 3
matrix:
  model.concentration: [1, 10]
  model.share_connections: [false, true]
