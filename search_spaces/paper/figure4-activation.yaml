# The paper's Figure 4, right: entropy against norm activation on smallNORB's novel viewpoints.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 4.
# Command:  capsweep run figure4-activation
#           Then capsweep report results/figure4-activation
#           For every method's step time: capsweep bench --only routing
# Cost:     12 runs of up to 300 epochs of 6,480 images. It is meant for GPUs.
# Paper:    the norm is faster, at a cost in accuracy.
# Expected: not run on the official files.
name: figure4-activation
data:
  name: smallnorb
model:
  widths: [64, 8, 16, 16]
train:
  recipe: paper # or ours
  epochs: 300
seeds: 3
variants:
  azimuth: {data.train_where.azimuth: [300, 320, 340, 0, 20, 40], train.target_error: 3.7}
  elevation: {data.train_where.elevation: [30, 35, 40], train.target_error: 4.3}
matrix:
  model.activation: [entropy, norm]
