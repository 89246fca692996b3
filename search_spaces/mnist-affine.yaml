# The paper's Table 3 for its smallest network, cut to six epochs so that a CPU can train it.
#
# Source:   De Sousa Ribeiro et al., NeurIPS 2020, section 4.2. The recipes and the affine set are
#           ours, so its errors are not comparable with the paper's on affNIST.
# Command:  capsweep run mnist-affine
# Cost:     about forty minutes on two CPU cores.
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
  searched: # the winner of affine-search, rounded
    {model.concentration: 140, train.beta: 9.6, train.lr: 0.013, train.decoys: 0.3}
table:
  rows: config
  metrics: [val_error, val_affine_error, tests]
  formats: [text, md, latex] # CSV and JSON keep every column
