# The paper's Figure 4, left: the prior against the ELBO, and β against the KL, on SVHN 10K.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 4.
# Command:  capsweep run figure4-priors
#           Then capsweep report results/figure4-priors
# Cost:     24 runs of 200 epochs of 10,000 images. It is meant for GPUs.
# Paper:    priors with a central peak give tighter bounds. The values below are our choice.
# Expected: not run on the official files.
name: figure4-priors
data:
  name: svhn
  train_size: 10000
  redraw: true
model:
  widths: [32, 8, 8, 8]
train:
  recipe: paper # or ours
  epochs: 200
seeds: 3
variants:
  concentration 0.1: {model.concentration: 0.1}
  concentration 0.5: {model.concentration: 0.5}
  concentration 1: {model.concentration: 1}
  concentration 5: {model.concentration: 5}
  concentration 10: {model.concentration: 10}
  beta 0.01: {train.beta: 0.01}
  beta 0.1: {train.beta: 0.1}
  beta 10: {train.beta: 10}
