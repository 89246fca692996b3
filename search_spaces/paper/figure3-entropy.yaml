# The paper's Figure 3: predictive entropy on MNIST, affNIST and FashionMNIST.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 4.
# Command:  capsweep run figure3-entropy
#           Without affNIST's file, add data.tests=generated-affine
#           Then capsweep report results/figure3-entropy
# Cost:     3 runs of 100 epochs of MNIST. It is meant for GPUs.
# Paper:    histograms alone, in which unfamiliar images have the higher entropies.
# Expected: not run at this size. In mnist-uncertainty, its small relative, entropy tells the sets
#           apart well only with mixup or decoys, which the paper does not use.
name: figure3-entropy
data:
  name: mnist
  size: 40
  resize: 28
  tests: [affnist]
  ood: fashion-mnist
model:
  widths: [64, 8, 16, 10]
train:
  recipe: paper # or ours
  epochs: 100
  eval_samples: 10
seeds: 3
