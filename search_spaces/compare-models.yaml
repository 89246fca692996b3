# Every model on MNIST, each with the same search budget and at most 300,000 parameters.
#
# Source:   the routing methods that docs/methods.md lists.
# Command:  capsweep run compare-models
# Cost:     up to 200 runs of 30 epochs. It is meant for GPUs.
# Expected: not run. results/published/mnist-models has every model at its defaults.
name: compare-models
data:
  name: mnist
train:
  epochs: 30
seeds: 3
matrix:
  model.name: [uncertain, em, vb, dynamic, self_routing, inverted_attention, cnn, resnet20]
search:
  trials: 16
  max_params: 300000 # a larger proposal is passed over, and costs no trial
  space: # each model searches the settings that it has
    train.lr: {low: 3e-4, high: 3e-2, log: true}
    model.widths: {values: [[32, 8, 8, 8], [64, 8, 16, 16], [64, 16, 16, 16], [128, 16, 32, 32]]}
    model.concentration: {low: 1, high: 100, log: true}
    model.iterations: {values: [2, 3]}
    model.filters: {values: [[16, 32, 64], [24, 48, 96], [32, 64, 96]]}
    model.hidden: {values: [64, 128, 256]}
    model.base_filters: {values: [8, 12, 16]}
