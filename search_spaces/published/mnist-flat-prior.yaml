# The flat prior on all of MNIST, with activations from entropy and from the pose's length.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 3. The matrices' start is
#           an option in the code of their earlier paper. The rest of the recipe is ours.
# Command:  capsweep run mnist-flat-prior
# Cost:     about twelve minutes on two CPU cores.
# Expected: see results/published/mnist-flat-prior.
name: mnist-flat-prior
data:
  name: mnist
model:
  widths: [32, 8, 8, 8]
  concentration: 1
  matrix_init: identity
train:
  recipe: none
  epochs: 8
seeds: 3
variants:
  entropy: {}
  norm: {model: {activation: norm, pose_norm: by_type}}
table:
  rows: config
  metrics: [params, val_error, tests]
  formats: [text, md, latex] # CSV and JSON keep every column
