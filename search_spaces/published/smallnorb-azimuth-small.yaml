# The paper's Table 1 at novel azimuths, with small networks and 60 epochs, for a CPU.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 4.1.
# Command:  capsweep run smallnorb-azimuth-small
# Cost:     about 75 minutes on two CPU cores. smallnorb-azimuth has all the paper's rows.
# Expected: see results/published/smallnorb-azimuth.
name: smallnorb-azimuth-small
data:
  name: smallnorb
  refit: true # all five training objects of each class
  match_on_test: true
  train_where:
    azimuth: [300, 320, 340, 0, 20, 40]
model:
  widths: [32, 8, 8, 8]
train:
  recipe: strong
  epochs: 60
  batch_size: 64
  target_error: 3.7 # on half of the familiar test images; the other half is reported
seeds: 3
variants:
  our best:
    data: &turned {flip: true, train_rotation: 30}
  uniform: {model.prior: uniform, data: *turned}
  pooled_cnn: {model: {name: pooled_cnn, filters: [24, 32, 48, 56, 56]}, data: *turned}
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
        - {config: capsules 32-8-8-8, params: 0.06M, matched_test_accuracy: 96.3 ± 0.03, matched_novel_accuracy: 89.12 ± 0.7}
        - {config: capsules 64-8-16-16, params: 0.14M, matched_test_accuracy: 96.3 ± 0.02, matched_novel_accuracy: 91.06 ± 0.31}
  formats: [text, md, latex] # CSV and JSON keep a row for each variant, and only ours
