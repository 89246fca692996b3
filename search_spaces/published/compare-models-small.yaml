# Small networks of every method on smallNORB at 24×24, for a CPU.
#
# Source:   the routing methods that docs/methods.md lists.
# Command:  capsweep run compare-models-small
# Cost:     about 40 minutes on two CPU cores. compare-models has the authors' sizes.
# Expected: see results/published/compare-models, whose search.yaml chose the learning rates.
name: compare-models-small
data:
  name: smallnorb
  size: 24
  resize: 36
  test_size: 5000
  tests:
    noise: {noise: 0.05, test_size: 1000}
    occlusion: {occlusion: 0.01, test_size: 1000}
    shear: {shear: 0.3, test_size: 1000}
    fgsm: {attack: fgsm, epsilon: 0.01, test_size: 1000}
train:
  recipe: none
  epochs: 12
  batch_size: 64
  lr: 0.025
metrics: [routing]
seeds: 3
variants:
  uncertain: {model: {widths: [32, 8, 8, 8], concentration: 10}}
  uniform: {model: {widths: [32, 8, 8, 8], prior: uniform}, train.lr: 0.08}
  pooled_cnn: {model: pooled_cnn}
  em: # one layer fewer leaves more parts to vote for a class
    model: {name: em_authors, widths: [32, 8, 32], depth: 1}
    train: &slow {lr: 0.002, batch_size: 32}
  vb: {model: {name: vb_authors, widths: [32, 8, 8, 8]}, train.lr: 0.002}
  dynamic: {model: {name: dynamic_authors, widths: [16, 4]}}
  self_routing: {model: {name: self_routing_authors, widths: [24, 8]}}
  inverted_attention: {model: {name: inverted_attention_authors, widths: [16, 8, 8, 8]}}
  heinsen: {model: {name: heinsen, widths: [24, 16, 64]}, train: *slow}
  em ours: {model: {name: em, widths: [32, 8, 8, 8]}, train.lr: 0.007}
table:
  rows: [config]
  metrics: [tests, params]
