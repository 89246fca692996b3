# The paper's Table 2: smallNORB on its standard split.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 4.1.
# Command:  capsweep run smallnorb [train.recipe=ours]
# Cost:     18 runs of 300 epochs of 24,300 images. It is meant for GPUs.
# Paper:    its figures are under table.published.
# Expected: not run on the official files.
name: smallnorb
data:
  name: smallnorb
  refit: true # all five training instances of each class
train:
  recipe: paper # or ours
  epochs: 300
  batch_size: 128
seeds: 3
variants:
  capsules 32-8-8-8: {model.widths: [32, 8, 8, 8]}
  capsules 64-8-16-16: {model.widths: [64, 8, 16, 16]}
  capsules 64-16-16-16: {model.widths: [64, 16, 16, 16]}
  em: {model: {name: em_authors, widths: [64, 16, 32, 16]}} # 0.17M parameters
  cnn: {model: cnn}
  resnet20: {model: resnet20}
table:
  rows: [config, train.recipe]
  metrics: [tests, params]
  published:
    - source: De Sousa Ribeiro et al. 2020, Table 2
      n: 3
      rows:
        - {config: capsules 32-8-8-8, params: 0.06M, test_error: 2.2 ± 0.08}
        - {config: capsules 64-8-16-16, params: 0.14M, test_error: 1.4 ± 0.09}
        - {config: capsules 64-16-16-16, params: 0.22M, test_error: 1.5 ± 0.10}
        - {config: em, params: 0.17M, test_error: 1.9 ± 0.15}
        - {config: cnn, params: 2.4M, test_error: 5.6 ± 0.12}
        - {config: resnet20, params: 0.27M, test_error: 2.7 ± 0.11}
  formats: [text, md, latex] # CSV and JSON keep a row for each variant, and only ours
