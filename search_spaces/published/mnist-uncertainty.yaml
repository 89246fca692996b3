# What lets predictive entropy and mutual information tell FashionMNIST from MNIST.
#
# Source:   the question of De Sousa Ribeiro et al., NeurIPS 2020, Figure 3. The settings are
#           ours, chosen on validation, whose outliers are FashionMNIST's training images.
# Command:  capsweep run mnist-uncertainty
# Cost:     about ten minutes on two CPU cores.
# Expected: see results/published/mnist-uncertainty.
name: mnist-uncertainty
data:
  name: mnist
  train_size: 10000
  val_size: 1000
  ood: fashion-mnist
model:
  widths: [32, 8, 8, 8]
train:
  recipe: ours
  epochs: 3
  batch_size: 64
  lr: 0.03
metrics: [mutual_information]
seeds: 3
variants:
  plain: {}
  standardised: {data.standardise: true}
  mixup: {data.standardise: true, train.mixup: 0.2}
  uniform mixup: {data.standardise: true, train.mixup: 0.2, model.prior: uniform}
  decoys: {train.decoys: 0.125}
table:
  rows: config
  metrics: [val_auroc, test_error, test_auroc, test_mi_auroc]
