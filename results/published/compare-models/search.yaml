# The search that chose each row's learning rate. search.csv has its validation errors.
name: compare-models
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
  epochs: 2
  batch_size: 64
metrics: [routing]
seeds: 3
variants:
  uncertain: {model: {widths: [32, 8, 8, 8], concentration: 10}}
  uniform: {model: {widths: [32, 8, 8, 8], prior: uniform}}
  pooled_cnn: {model: pooled_cnn}
  em: {model: {name: em_authors, widths: [32, 8, 32], depth: 1}, train.batch_size: 32}
  vb: {model: {name: vb_authors, widths: [32, 8, 8, 8]}}
  dynamic: {model: {name: dynamic_authors, widths: [16, 4]}}
  self_routing: {model: {name: self_routing_authors, widths: [24, 8]}}
  inverted_attention: {model: {name: inverted_attention_authors, widths: [16, 8, 8, 8]}}
  heinsen: {model: {name: heinsen, widths: [24, 16, 64]}, train.batch_size: 32}
  em ours: {model: {name: em, widths: [32, 8, 8, 8]}}
search:
  sampler: grid
  pruner: none
  trials: 5
  finalists: 1
  space:
    train.lr: [0.0005, 0.002, 0.007, 0.025, 0.08]
table:
  rows: [config]
  metrics: [tests, params]
