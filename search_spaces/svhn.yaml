# The paper's Table 4: SVHN from 10,000 and 20,000 training images.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 4.3.
# Command:  capsweep run svhn [train.recipe=ours]
# Cost:     24 runs of 200 epochs. It is meant for GPUs.
# Paper:    test errors of 7.7, 7.0 and 7.5% for the three widths at 10,000 images, and 6.5, 5.9
#           and 5.9% at 20,000; 9.4 and 7.7% for its CNN.
# Expected: not run on the official files.
name: svhn
data:
  name: svhn
  redraw: true # each seed has a random subset of its own
train:
  recipe: paper # or ours
  epochs: 200
seeds: 3
variants:
  capsules 32-8-8-8: {model.widths: [32, 8, 8, 8]}
  capsules 64-8-16-16: {model.widths: [64, 8, 16, 16]}
  capsules 64-16-16-16: {model.widths: [64, 16, 16, 16]}
  cnn: {model: cnn}
matrix:
  data.train_size: [10000, 20000]
