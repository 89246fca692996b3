# The paper's Table 1: smallNORB at novel elevations, matched on the familiar ones.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 4.1.
# Command:  capsweep run smallnorb-elevation [train.recipe=ours]
# Cost:     15 runs of up to 300 epochs of 6,480 images. It is meant for GPUs.
# Paper:    its figures are under table.published.
# Expected: not run on the official files.
name: smallnorb-elevation
data:
  name: smallnorb
  train_where:
    elevation: [30, 35, 40]
train:
  recipe: paper # or ours
  epochs: 300
  target_error: 4.3 # on validation, whose objects are held out from training
seeds: 3
variants:
  capsules 32-8-8-8: {model.widths: [32, 8, 8, 8]}
  capsules 64-8-16-16: {model.widths: [64, 8, 16, 16]}
  capsules 64-16-16-16: {model.widths: [64, 16, 16, 16]}
  capsules 128-16-32-32: {model.widths: [128, 16, 32, 32]}
  em: {model: {name: em, widths: [64, 16, 16, 16]}}
table:
  rows: [config, train.recipe]
  metrics: [tests, params]
  accuracy: true
  labels: {test_accuracy: Familiar (%), novel_accuracy: Novel (%)}
  published:
    - source: De Sousa Ribeiro et al. 2020, Table 1
      n: 3
      rows:
        - {config: capsules 32-8-8-8, params: 0.06M, test_accuracy: 95.68 ± 0.04, novel_accuracy: 89.64 ± 0.49}
        - {config: capsules 64-8-16-16, params: 0.14M, test_accuracy: 95.7 ± 0.02, novel_accuracy: 91.01 ± 0.26}
        - {config: capsules 64-16-16-16, params: 0.22M, test_accuracy: 95.7 ± 0.03, novel_accuracy: 91.36 ± 0.4}
        - {config: capsules 128-16-32-32, params: 0.58M, test_accuracy: 95.71 ± 0.03, novel_accuracy: 92.03 ± 0.21}
        - {config: em, params: 0.17M, test_accuracy: 95.71 ± 0.02, novel_accuracy: 87.9 ± 0.39}
  formats: [text, md, latex] # CSV and JSON keep a row for each variant, and only ours
