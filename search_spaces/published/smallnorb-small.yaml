# The paper's Table 2, with small networks and 20 epochs, for a CPU.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 4.1.
# Command:  capsweep run smallnorb-small train.precision=bfloat16
# Cost:     about half an hour on two CPU cores with bfloat16. smallnorb has all the paper's rows.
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
  our best:
    model: &capsules {stem: strided, widths: [64, 8, 8, 8], padding: [2, 0, 0]}
    data: &large {size: 80, resize: 96, crops: 5}
    train.optimizer: muon
  uniform: {model: {<<: *capsules, prior: uniform}, data: *large, train.optimizer: muon}
  pooled_cnn: # the stem's convolutions, and one more in place of the capsules
    model: {name: pooled_cnn, filters: [16, 32, 32, 32, 64, 64, 68], downsample: [1, 2, 5]}
    data: *large
    train.optimizer: muon
  paper's recipe:
    model.widths: [32, 8, 8, 8]
    train: {recipe: paper, epochs: 16, batch_size: 128}
table:
  rows: config
  metrics: [tests, params]
  caption: The paper crops 32 pixels from 48, and tests on the centre crop
  published:
    - source: De Sousa Ribeiro et al. 2020, Table 2
      n: 3
      rows:
        - {config: capsules 32-8-8-8, params: 0.06M, test_error: 2.2 ± 0.08}
        - {config: capsules 64-8-16-16, params: 0.14M, test_error: 1.4 ± 0.09}
  formats: [text, md, latex] # CSV and JSON keep a row for each variant, and only ours
