# The paper's Table 1: smallNORB at novel elevations, matched on the familiar ones.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 4.1.
# Command:  capsweep run smallnorb-elevation [train.recipe=ours]
# Cost:     21 runs of 300 epochs of 8,100 images. It is meant for GPUs.
# Paper:    its figures are under table.published.
# Expected: not run.
name: smallnorb-elevation
data:
  name: smallnorb
  refit: true # all five training objects of each class
  match_on_test: true
  train_where:
    elevation: [30, 35, 40]
train:
  recipe: paper # or ours
  epochs: 300
  batch_size: 128
  target_error: 4.3 # on half of the familiar test images; the other half is reported
seeds: 3
variants:
  capsules 32-8-8-8: {model.widths: [32, 8, 8, 8]}
  capsules 64-8-16-16: {model.widths: [64, 8, 16, 16]}
  capsules 64-16-16-16: {model.widths: [64, 16, 16, 16]}
  capsules 128-16-32-32: {model.widths: [128, 16, 32, 32]}
  em: {model: {name: em_authors, widths: [64, 16, 32, 16]}} # 0.17M parameters
  uniform 32-8-8-8: {model: {widths: [32, 8, 8, 8], prior: uniform}}
  pooled_cnn: {model: pooled_cnn}
table:
  rows: [config, train.recipe]
  metrics: [tests, params]
  accuracy: true
  labels:
    matched_test_accuracy: Familiar (%)
    matched_novel_accuracy: Novel (%)
    test_accuracy: Familiar at the end (%)
    novel_accuracy: Novel at the end (%)
  published:
    - source: De Sousa Ribeiro et al. 2020, Table 1
      n: 3
      rows:
        - {config: capsules 32-8-8-8, params: 0.06M, matched_test_accuracy: 95.68 ± 0.04, matched_novel_accuracy: 89.64 ± 0.49}
        - {config: capsules 64-8-16-16, params: 0.14M, matched_test_accuracy: 95.7 ± 0.02, matched_novel_accuracy: 91.01 ± 0.26}
        - {config: capsules 64-16-16-16, params: 0.22M, matched_test_accuracy: 95.7 ± 0.03, matched_novel_accuracy: 91.36 ± 0.4}
        - {config: capsules 128-16-32-32, params: 0.58M, matched_test_accuracy: 95.71 ± 0.03, matched_novel_accuracy: 92.03 ± 0.21}
        - {config: em, params: 0.17M, matched_test_accuracy: 95.71 ± 0.02, matched_novel_accuracy: 87.9 ± 0.39}
  formats: [text, md, latex] # CSV and JSON keep a row for each variant, and only ours
