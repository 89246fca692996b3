# The recipes side by side, in short runs on five unlike sets. It sees no test image.
#
# Source:   ours. The first four sets chose `general`; MNIST had no part in that.
# Command:  capsweep run recipes variants.eth80.data.path=eth80.zip --no-test
# Cost:     about a quarter of an hour on two CPU cores.
# Expected: see results/published/recipes.
name: recipes
train: {epochs: 5, batch_size: 64}
seeds: 2
variants:
  cifar10: {data: {name: cifar10, size: 32, shift: 2, train_size: 6000, val_size: 2000}}
  eth80: {data: {path: eth80.zip, val_size: 0.25}, train.epochs: 10}
  fashion-mnist: {data: {name: fashion-mnist, train_size: 6000, val_size: 3000}}
  smallnorb: {data: {name: smallnorb, train_size: 5000}}
  mnist: {data: {name: mnist, train_size: 4000, val_size: 3000}}
matrix:
  train.recipe: [none, ours, strong, general]
table:
  rows: config
  columns: train.recipe
  metrics: [val_error]
