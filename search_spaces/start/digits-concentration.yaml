# No search: the prior's concentration at three values, side by side, on the embedded digits.
#
# Source:   the comparison of priors in De Sousa Ribeiro et al., NeurIPS 2020, Figure 4.
# Command:  capsweep run digits-concentration
# Cost:     about a minute on two CPU cores.
# Expected: see results/published/digits-concentration.
name: digits-concentration
data:
  name: digits
  size: 21
model:
  name: uncertain
  widths: [32, 8, 8, 8]
train:
  recipe: none
  epochs: 6
  batch_size: 32
  lr: 2e-2
seeds: 3
matrix:
  model.concentration: [1, 10, 100]
