# A small search on the embedded digits, with nothing to download.
#
# Source:   the model of De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, made small.
# Command:  make run, or capsweep run quickstart
# Cost:     under three minutes on two CPU cores.
# Expected: a test error of about 1%. See results/published/quickstart.
name: quickstart
data:
  name: digits
  size: 21 # enlarged from 8×8, so that the capsule layers fit
model:
  name: uncertain
  widths: [32, 8, 8, 8]
train:
  recipe: none
  epochs: 6
  batch_size: 32
  lr: 2e-2
seeds: 3
search:
  budget: 9 # whole runs' worth of training
  finalists: 2
  finalist_seeds: 1
  space:
    model.concentration: {low: 1, high: 100, log: true}
    train.beta: {low: 1e-2, high: 10, log: true}
    model.widths.0: {values: [16, 32, 64]}
    model.widths.3: {values: [8, 16]}
