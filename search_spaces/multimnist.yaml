# The paper's Table 5: two overlapping digits, from 60M pairs, tested on 10M.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 4.4.
# Command:  capsweep run multimnist [train.recipe=ours]
# Cost:     9 runs of 469,000 steps each. It is meant for GPUs.
# Paper:    errors of 3.3, 2.4 and 1.8% a digit for the three widths; 7.2, 4.7 and 3.4% a pair.
# Expected: not run at this size.
name: multimnist
data:
  name: multimnist
  refit: true # all 60,000 digits
  pairs: 1000
  test_pairs: 1000
train:
  recipe: paper # or ours
  epochs: 1000 # an epoch has each digit once, so this is each pair once
seeds: 3
variants:
  capsules 64-8-16-16: {model.widths: [64, 8, 16, 16]}
  capsules 128-16-16-16: {model.widths: [128, 16, 16, 16]}
  capsules 128-16-32-32: {model.widths: [128, 16, 32, 32]}
