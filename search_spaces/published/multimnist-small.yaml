# The paper's Table 5, with small networks and 1.6M of its 60M pairs, for a CPU.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 4.4.
# Command:  capsweep run multimnist-small
# Cost:     two to four hours on two CPU cores. On a CPU with bfloat16, train.precision=bfloat16
#           can save a quarter or more. multimnist has the paper's rows.
# Expected: see results/published/multimnist, which was run with that setting.
name: multimnist-small
data:
  name: multimnist
  refit: true # all 60,000 digits
  test_pairs: 10
seeds: 3
variants:
  our best:
    model: &capsules {stem: deeper, depth: 0, widths: [48, 8], padding: 2, concentration: 100}
    train: &training {recipe: ours, epochs: 26, optimizer: muon, lr: 0.02, weight_decay: 0.02}
  uniform: {model: {<<: *capsules, prior: uniform}, train: *training}
  pooled_cnn: # the stem's convolutions, and one more in place of the capsules
    model: {name: pooled_cnn, filters: [24, 48, 48, 48, 48, 48, 48, 32], downsample: [1, 2]}
    train: *training
  paper's recipe:
    model: {widths: [32, 8, 8, 8]}
    train: {recipe: paper, epochs: 8}
table:
  rows: config
  metrics: [tests, params]
  published:
    - source: De Sousa Ribeiro et al. 2020, Table 5
      rows:
        - {config: capsules 64-8-16-16, params: 0.15M, test_error: 3.3 ± 0.07, test_exact_error: 7.2 ± 0.21}
  formats: [text, md, latex] # CSV and JSON keep a row for each variant, and only ours
