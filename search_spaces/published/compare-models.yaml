# Every method on smallNORB with one search budget, the rivals in their authors' forms and sizes.
#
# Source:   the routing methods that docs/methods.md lists.
# Command:  capsweep run compare-models
# Cost:     up to 430 runs of 50 epochs. It is meant for GPUs.
# Expected: not run at this size. compare-models-small is a cut-down one.
name: compare-models
data:
  name: smallnorb
  folds: 5 # each holds out one object of every class
  contrast: 0.5
  brightness: 1
  tests:
    noise: {noise: 0.05}
    occlusion: {occlusion: 0.01}
    shear: {shear: 0.3}
    fgsm: {attack: fgsm, epsilon: 0.01}
train:
  recipe: none
  epochs: 50
  batch_size: 32 # for 30,000 steps a run: em and heinsen need many more than the others
metrics: [routing]
seeds: 3
# Narrow em and heinsen with care: their class logits are sums over the last layer's capsules.
variants: # with their parameters here, and in the paper or its code
  uncertain: {model.concentration: 10} # 0.15M; 0.14M
  uniform: {model.prior: uniform} # the control: the same network, without routing
  pooled_cnn: {model: {name: pooled_cnn, filters: [32, 48, 72, 72, 80]}} # 0.15M
  em: {model: em_authors} # 0.32M; 0.31M
  vb: {model: {name: vb_authors, widths: [64, 16, 32, 16]}} # 0.17M; 0.17M
  dynamic: {model: dynamic_authors} # 9.3M; 8.2M, which these widths have on MNIST
  self_routing: {model: self_routing_authors} # 0.82M; 0.81M with one camera
  inverted_attention: {model: inverted_attention_authors} # 1.8M; the widths for CIFAR-10
  heinsen: {model: heinsen} # 0.27M; 0.27M, on 96×96 images
  resnet20: {model: resnet20} # 0.27M
search:
  sampler: tpe
  trials: 8
  finalists: 1
  space:
    train.lr: {low: 2e-4, high: 3e-2, log: true}
table:
  rows: [config]
  metrics: [tests, params]
