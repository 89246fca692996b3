# The paper's Table 3: MNIST placed at random on 40×40, tested on affNIST.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 4.2.
# Command:  capsweep run affnist [train.recipe=ours]
#           Without affNIST's file: capsweep run affnist data.tests=generated-affine
# Cost:     15 runs of up to 100 epochs of MNIST. It is meant for GPUs.
# Paper:    its figures are under table.published.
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
table:
  rows: [config, train.recipe]
  metrics: [tests, params]
  published:
    - source: De Sousa Ribeiro et al. 2020, Table 3
      rows:
        - {config: matched 32-8-8-8, test_error: 0.8 ± 0.01, affnist_error: 5.02 ± 0.28}
        - {config: matched 64-8-16-16, test_error: 0.79 ± 0.01, affnist_error: 4.17 ± 0.3}
        - {config: matched 64-16-16-16, test_error: 0.78 ± 0.02, affnist_error: 3.88 ± 0.34}
        - {config: matched 128-16-32-32, test_error: 0.8 ± 0.02, affnist_error: 3.46 ± 0.19}
        - {config: to the end 128-16-32-32, test_error: 0.28 ± 0.01, affnist_error: 2.31 ± 0.03}
  formats: [text, md, latex] # CSV and JSON keep a row for each variant, and only ours
