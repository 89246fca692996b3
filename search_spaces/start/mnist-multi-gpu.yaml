# Concentration, β and widths, searched on all of MNIST, with four GPUs for each run.
#
# Source:   the model of De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020. The recipe is ours.
# Command:  ray submit cluster/gpu.yaml capsweep/run.py, or capsweep run mnist-multi-gpu
# Cost:     18 runs' worth of 30 epochs, four at a time on 16 GPUs. --dry-run times it on yours.
# Expected: not run at this size, nor on a GPU. The tests run it cut down, on two CPU workers.
name: mnist-multi-gpu
data:
  name: mnist
model:
  name: uncertain
  widths: [64, 8, 16, 16]
  prior: dirichlet
train:
  recipe: none
  epochs: 30
  batch_size: 512 # 128 on each GPU
seeds: 3
resources:
  workers: 4 # Ray Train's, which share each batch
  gpus_per_worker: 1
  parallel_runs: 4
search:
  budget: 15 # whole runs' worth of training
  objective: val_error
  finalists: 3
  space:
    model.concentration: {low: 0.1, high: 100, log: true}
    train.beta: {low: 1e-3, high: 10, log: true}
    model.widths.0: {values: [32, 64, 128]}
    model.widths.1: {values: [8, 16]}
    model.widths.2: {values: [8, 16, 32]}
    model.widths.3: {values: [8, 16, 32]}
