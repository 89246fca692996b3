# The paper's Table 2, with small networks and 20 epochs, for a CPU.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 4.1.
# Command:  capsweep run smallnorb-small
# Cost:     about 40 minutes on two CPU cores. smallnorb has all the paper's rows.
# Expected: see results/published/smallnorb.
name: smallnorb-small
data:
  name: smallnorb
  refit: true # all five training objects of each class
train:
  recipe: strong
  epochs: 20
  batch_size: 64
seeds: 3
variants:
  our best: # it crops 48 pixels from 72, where the paper crops 32 from 48
    model: &capsules {stem: strided, depth: 1, widths: [64, 8, 8], strides: [2, 1], padding: [2, 0]}
    data: &warped {size: 48, shift: 4, flip: true, train_rotation: 30, scale: 0.4}
    train.optimizer: muon
  uniform: {model: {<<: *capsules, prior: uniform}, data: *warped, train.optimizer: muon}
  pooled_cnn: # the stem's convolutions, and one more in place of the capsules
    model: {name: pooled_cnn, filters: [16, 32, 32, 32, 64, 64, 48], downsample: [1, 2, 5]}
    data: *warped
    train.optimizer: muon
  paper's recipe:
    model: {widths: [32, 8, 8, 8]}
    train: {recipe: paper, batch_size: 128}
table:
  rows: config
  metrics: [tests, params]
  published:
    - source: De Sousa Ribeiro et al. 2020, Table 2
      n: 3
      rows:
        - {config: capsules 32-8-8-8, params: 0.06M, test_error: 2.2 ± 0.08}
        - {config: capsules 64-8-16-16, params: 0.14M, test_error: 1.4 ± 0.09}
  formats: [text, md, latex] # CSV and JSON keep a row for each variant, and only ours
