# Both forms of the paper's Table 3 for its smallest network, cut to what a CPU can train.
#
# Source:   De Sousa Ribeiro et al., NeurIPS 2020, section 4.2. The recipes and the affine set are
#           ours, so its errors are not comparable with the paper's on affNIST.
# Command:  capsweep run mnist-affine
# Cost:     about an hour on two CPU cores.
# Expected: see results/published/mnist-affine.
name: mnist-affine
data:
  name: mnist
  size: 40
  resize: 28
  affine_val: true
  tests: [generated-affine]
model:
  widths: [32, 8, 8, 8]
train:
  recipe: ours
  epochs: 6
seeds: 3
variants:
  ours: {}
table:
  rows: config
  metrics: [epochs, val_error, val_affine_error, tests]
  formats: [text, md, latex] # CSV and JSON keep every column
