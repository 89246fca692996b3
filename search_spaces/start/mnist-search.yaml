# The flagship: concentration, β, learning rate and widths, searched on all of MNIST.
#
# Source:   the model of De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020.
# Command:  capsweep run mnist-search, or ray submit cluster/gpu.yaml capsweep/run.py -- mnist-search
# Cost:     18 runs' worth of 30 epochs. It is meant for GPUs; --dry-run times it on yours.
# Expected: not run at this size. results/published/mnist-search has a cut-down run, with no recipe.
name: mnist-search
data:
  name: mnist
model:
  name: uncertain
  widths: [64, 8, 16, 16]
  prior: dirichlet
train:
  recipe: strong
  epochs: 30
  batch_size: 128
seeds: 3
resources:
  workers: 1
  gpus_per_worker: auto
  parallel_runs: 8 # more at once would leave the search too few results to learn from
search:
  budget: 15 # whole runs' worth of training
  objective: val_error
  finalists: 3
  space:
    model.concentration: {low: 0.1, high: 100, log: true}
    train.beta: {low: 1e-3, high: 10, log: true}
    train.lr: {low: 1e-3, high: 3e-2, log: true}
    model.widths.0: {values: [32, 64, 128]}
    model.widths.1: {values: [8, 16]}
    model.widths.2: {values: [8, 16, 32]}
    model.widths.3: {values: [8, 16, 32]}
