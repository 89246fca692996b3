# The paper's Table 1: smallNORB at novel azimuths, matched on the familiar ones.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 4.1.
# Command:  capsweep run smallnorb-azimuth [train.recipe=ours]
# Cost:     15 runs of up to 300 epochs of 6,480 images. It is meant for GPUs.
# Paper:    at 96.3% familiar accuracy, novel accuracy is
#           89.12, 91.06, 91.41 and 91.85% for the four widths, and 87.1% for EM.
# Expected: not run on the official files.
name: smallnorb-azimuth
data:
  name: smallnorb
  train_where:
    azimuth: [300, 320, 340, 0, 20, 40]
train:
  recipe: paper # or ours
  epochs: 300
  target_error: 3.7 # on validation, whose objects are held out from training
seeds: 3
variants:
  capsules 32-8-8-8: {model.widths: [32, 8, 8, 8]}
  capsules 64-8-16-16: {model.widths: [64, 8, 16, 16]}
  capsules 64-16-16-16: {model.widths: [64, 16, 16, 16]}
  capsules 128-16-32-32: {model.widths: [128, 16, 32, 32]}
  em: {model: {name: em, widths: [64, 16, 16, 16]}}
