# The paper's Table 1 at novel elevations, with small networks and 60 epochs, for a CPU.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 4.1.
# Command:  capsweep run smallnorb-elevation-small train.precision=bfloat16
# Cost:     about 35 minutes on two CPU cores with bfloat16. smallnorb-elevation has all the
#           paper's rows.
# Expected: see results/published/smallnorb-elevation.
name: smallnorb-elevation-small
data:
  name: smallnorb
  refit: true # all five training objects of each class
  match_on_test: true
  train_where:
    elevation: [30, 35, 40]
model:
  widths: [32, 8, 8, 8]
train:
  recipe: strong
  epochs: 60
  batch_size: 64
  target_error: 4.3 # on half of the familiar test images; the other half is reported
seeds: 3
variants:
  our best:
    model: &capsules {stem: strided, depth: 1, widths: [64, 8, 8], strides: [2, 2], padding: [2, 0]}
    data: &warped {size: 64, shift: 6, flip: true, train_rotation: 60, scale: 0.6}
    train.optimizer: muon
  uniform: {model: {<<: *capsules, prior: uniform}, data: *warped, train.optimizer: muon}
  pooled_cnn: # the stem's convolutions, and one more in place of the capsules
    model: {name: pooled_cnn, filters: [16, 32, 32, 32, 64, 64, 42], downsample: [1, 2, 5]}
    data: *warped
    train.optimizer: muon
  paper's network: # and its augmentation, which has no warp, flip or mixup; with our optimiser
    data: {standardise: after_crop, brightness: 1, contrast: 0.5}
    train: {recipe: ours, optimizer: adamw, weight_decay: 0.2, label_smoothing: 0.1}
  paper's recipe: {train: {recipe: paper, batch_size: 128}}
table:
  rows: config
  metrics: [tests, params]
  accuracy: true
  labels:
    matched_test_accuracy: Familiar (%)
    matched_novel_accuracy: Novel (%)
    test_accuracy: Familiar at the end (%)
    novel_accuracy: Novel at the end (%)
  caption: The paper crops 32 pixels from 48, and tests on the centre crop
  published:
    - source: De Sousa Ribeiro et al. 2020, Table 1
      n: 3
      rows:
        - {config: capsules 32-8-8-8, params: 0.06M, matched_test_accuracy: 95.68 ± 0.04, matched_novel_accuracy: 89.64 ± 0.49}
        - {config: capsules 64-8-16-16, params: 0.14M, matched_test_accuracy: 95.7 ± 0.02, matched_novel_accuracy: 91.01 ± 0.26}
  formats: [text, md, latex] # CSV and JSON keep a row for each variant, and only ours
