# A search for the settings of scae's part encoder, on the likelihood of validation images.
#
# Source:   ours. It uses no label and no test image. The likelihood does not depend on how objects
#           explain parts, so it cannot choose the objects' settings.
# Command:  capsweep run scae-search --no-test
# Cost:     about four minutes on two CPU cores.
# Expected: see results/published/scae-search. The generative studies use its winner.
name: scae-search
data:
  name: mnist
  size: 40
  resize: 28
  shift: 2
  val_size: 1000
  train_size: 16000
model:
  name: scae
  deformation: 10 # these two as in Kosiorek et al.'s code for MNIST
  posterior_within: 0.7
train:
  epochs: 1
  batch_size: 64
seeds: 1
search:
  objective: val_elbo
  sampler: grid
  pruner: none
  finalists: 1
  space:
    model.widths: [[16, 32, 32], [24, 48, 96]]
    model.features: [8, 24]
    train.lr: [0.001, 0.002, 0.004, 0.008]
