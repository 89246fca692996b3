# The paper's Table 1: smallNORB at novel azimuths, matched on the familiar ones.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 4.1.
# Command:  capsweep run smallnorb-azimuth [train.recipe=ours]
# Cost:     21 runs of 300 epochs of 8,100 images. It is meant for GPUs.
# Paper:    its figures are under table.published.
# Expected: not run.
name: smallnorb-azimuth
data:
  name: smallnorb
  refit: true # all five training objects of each class
  match_on_test: true
  train_where:
    azimuth: [300, 320, 340, 0, 20, 40]
train:
  recipe: paper # or ours
  epochs: 300
  batch_size: 128
  target_error: 3.7 # on half of the familiar test images; the other half is reported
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
        - {config: capsules 32-8-8-8, params: 0.06M, matched_test_accuracy: 96.3 ± 0.03, matched_novel_accuracy: 89.12 ± 0.7}
        - {config: capsules 64-8-16-16, params: 0.14M, matched_test_accuracy: 96.3 ± 0.02, matched_novel_accuracy: 91.06 ± 0.31}
        - {config: capsules 64-16-16-16, params: 0.22M, matched_test_accuracy: 96.29 ± 0.03, matched_novel_accuracy: 91.41 ± 0.46}
        - {config: capsules 128-16-32-32, params: 0.58M, matched_test_accuracy: 96.3 ± 0.02, matched_novel_accuracy: 91.85 ± 0.42}
        - {config: em, params: 0.17M, matched_test_accuracy: 96.29 ± 0.02, matched_novel_accuracy: 87.1 ± 0.42}
  formats: [text, md, latex] # CSV and JSON keep a row for each variant, and only ours
