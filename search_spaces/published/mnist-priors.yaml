# Every prior beside fixed uniform routing, on a subset of MNIST.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, sections 3.2 to 3.4.
# Command:  capsweep run mnist-priors
# Cost:     about four minutes on two CPU cores.
# Expected: see results/published/mnist-priors.
name: mnist-priors
data:
  name: mnist
  size: 24
  train_size: 3000
  val_size: 500
model:
  widths: [32, 8, 8, 8]
train:
  recipe: none
  epochs: 3
  batch_size: 32
seeds: 3
variants:
  dirichlet: {}
  logistic-normal: {model.prior: logistic_normal}
  beta: {model.prior: beta}
  uniform control: {model.prior: uniform}
  dirichlet over parts: {model.normalise_over: parts}
  dirichlet with norm activation: {model.activation: norm}
  dirichlet with Gaussian weights: {model.weight_posterior: gaussian}
