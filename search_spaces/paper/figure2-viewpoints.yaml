# The paper's Figure 2: predictive entropy by smallNORB viewpoint.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 4.
# Command:  capsweep run figure2-viewpoints
#           Then capsweep report results/figure2-viewpoints
# Cost:     3 runs of 300 epochs of 24,300 images. It is meant for GPUs.
# Paper:    entropy rises at the harder azimuths, at both the lowest and the highest elevation.
# Expected: not run on the official files.
name: figure2-viewpoints
data:
  name: smallnorb
  refit: true
  tests:
    lowest: {where: {elevation: 30}}
    highest: {where: {elevation: 70}}
model:
  widths: [32, 8, 8, 8]
train:
  recipe: paper # or ours
  epochs: 300
  eval_samples: 10
seeds: 3
