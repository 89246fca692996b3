# Our forms of the routing methods on one backbone, and two CNNs, on a subset of MNIST.
#
# Source:   docs/methods.md. For the rivals in their authors' forms, see compare-models.
# Command:  capsweep run mnist-models
# Cost:     about twelve minutes on two CPU cores.
# Expected: see results/published/mnist-models.
name: mnist-models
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
  uncertain: {model.name: uncertain}
  uncertain at concentration 10: {model.concentration: 10}
  em: {model.name: em}
  vb: {model.name: vb}
  dynamic: {model.name: dynamic}
  self_routing: {model.name: self_routing}
  inverted_attention: {model.name: inverted_attention}
  cnn: {model.name: cnn}
  resnet20: {model.name: resnet20}
