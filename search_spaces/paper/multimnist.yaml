# The paper's Table 5: two overlapping digits, from 60M pairs, tested on 10M.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 4.4.
# Command:  capsweep run multimnist [train.recipe=ours]
# Cost:     9 runs of 469,000 steps each. It is meant for GPUs.
# Paper:    its figures are under table.published.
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
table:
  rows: [config, train.recipe]
  metrics: [tests, params]
  published:
    - source: De Sousa Ribeiro et al. 2020, Table 5
      rows:
        - {config: capsules 64-8-16-16, params: 0.15M, test_error: 3.3 ± 0.07, test_exact_error: 7.2 ± 0.21}
        - {config: capsules 128-16-16-16, params: 0.23M, test_error: 2.4 ± 0.11, test_exact_error: 4.7 ± 0.18}
        - {config: capsules 128-16-32-32, params: 0.58M, test_error: 1.8 ± 0.09, test_exact_error: 3.4 ± 0.17}
  formats: [text, md, latex] # CSV and JSON keep a row for each variant, and only ours
