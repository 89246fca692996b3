# The paper's Table 2, with small networks and 16 epochs, for a CPU.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 4.1.
# Command:  capsweep run smallnorb-small
# Cost:     about half an hour on two CPU cores. smallnorb has all the paper's rows.
# Expected: see results/published/smallnorb.
name: smallnorb-small
data:
  name: smallnorb
  refit: true # all five training objects of each class
model:
  widths: [32, 8, 8, 8]
train:
  recipe: strong # as recipe-search found it
  epochs: 16
  batch_size: 64
seeds: 3
variants:
  strong: {}
  uniform: {model.prior: uniform}
  pooled_cnn: {model: {name: pooled_cnn, filters: [24, 32, 48, 56, 56]}}
  paper's recipe: {train: {recipe: paper, batch_size: 128}}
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
