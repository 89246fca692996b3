# The paper's Table 3, with small networks and few epochs, for a CPU. It trains on shifts alone.
#
# Source:   De Sousa Ribeiro et al., NeurIPS 2020, section 4.2. The affine set is ours, so its
#           errors are not comparable with the paper's on affNIST.
# Command:  capsweep run mnist-affine
# Cost:     about an hour on two CPU cores. affnist has all the paper's rows.
# Expected: see results/published/mnist-affine.
name: mnist-affine
data:
  name: mnist
  size: 40
  resize: 28
  refit: true # all 60,000 digits
  tests: [generated-affine]
seeds: 3
variants:
  our best:
    model: &capsules {stem: strided, depth: 1, widths: [64, 8, 8], strides: [2, 1], padding: [2, 0]}
    data: &shifted {shift: 8} # the affine set has digits at the very edge
    train: &training
      {recipe: ours, epochs: 16, optimizer: muon, lr: 0.015, weight_decay: 0.1, label_smoothing: 0.1}
  uniform: {model: {<<: *capsules, prior: uniform}, data: *shifted, train: *training}
  pooled_cnn: # the stem's convolutions, and one more in place of the capsules
    model: {name: pooled_cnn, filters: [16, 32, 32, 32, 64, 64, 40], downsample: [1, 2, 5]}
    data: *shifted
    train: *training
  paper's recipe: # an epoch takes twice as long
    model: {widths: [32, 8, 8, 8]}
    train: {recipe: paper, epochs: 8}
table:
  rows: config
  metrics: [tests, params]
  formats: [text, md, latex] # CSV and JSON keep every column
