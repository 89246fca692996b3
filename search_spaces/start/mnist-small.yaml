# The smallest of the paper's networks on all of MNIST, at a size that a CPU can train.
#
# Source:   the widths of De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020. The recipe is ours.
# Command:  capsweep run mnist-small
# Cost:     about twelve minutes on two CPU cores.
# Expected: see results/published/mnist-small.
name: mnist-small
data:
  name: mnist
model:
  widths: [32, 8, 8, 8]
  concentration: 10
train:
  recipe: none
  epochs: 8
  beta: 0.05
seeds: 3
