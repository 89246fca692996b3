# Whether predictive entropy tells FashionMNIST from MNIST, with and without decoys.
#
# Source:   the question of De Sousa Ribeiro et al., NeurIPS 2020, Figure 3. The decoys are ours.
# Command:  capsweep run mnist-uncertainty
# Cost:     about five minutes on two CPU cores.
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
seeds: 3
variants:
  plain: {}
  decoys: {train.decoys: 0.125}
