# The paper's Table 4: SVHN from 10,000 and 20,000 training images.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 4.3.
# Command:  capsweep run svhn [train.recipe=ours]
# Cost:     24 runs of 200 epochs. It is meant for GPUs.
# Paper:    its figures are under table.published.
# Expected: not run on the official files.
name: svhn
data:
  name: svhn
  redraw: true # each seed has a random subset of its own
train:
  recipe: paper # or ours
  epochs: 200
seeds: 3
variants:
  capsules 32-8-8-8: {model.widths: [32, 8, 8, 8]}
  capsules 64-8-16-16: {model.widths: [64, 8, 16, 16]}
  capsules 64-16-16-16: {model.widths: [64, 16, 16, 16]}
  cnn: {model: cnn}
matrix:
  data.train_size: [10000, 20000]
table:
  rows: [config, train.recipe]
  metrics: [tests, params]
  columns: data.train_size
  published:
    - source: De Sousa Ribeiro et al. 2020, Table 4
      n: 3
      rows:
        - {config: capsules 32-8-8-8, params: 0.06M, data.train_size: 10000, test_error: 7.7 ± 0.05}
        - {config: capsules 32-8-8-8, params: 0.06M, data.train_size: 20000, test_error: 6.5 ± 0.04}
        - {config: capsules 64-8-16-16, params: 0.15M, data.train_size: 10000, test_error: 7.0 ± 0.15}
        - {config: capsules 64-8-16-16, params: 0.15M, data.train_size: 20000, test_error: 5.9 ± 0.11}
        - {config: capsules 64-16-16-16, params: 0.22M, data.train_size: 10000, test_error: 7.5 ± 0.21}
        - {config: capsules 64-16-16-16, params: 0.22M, data.train_size: 20000, test_error: 5.9 ± 0.26}
        - {config: cnn, params: 2.4M, data.train_size: 10000, test_error: 9.4 ± 0.25}
        - {config: cnn, params: 2.4M, data.train_size: 20000, test_error: 7.7 ± 0.21}
  formats: [text, md, latex] # CSV and JSON keep a row for each variant, and only ours
