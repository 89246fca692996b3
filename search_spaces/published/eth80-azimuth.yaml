# ETH-80 at novel azimuths, with the test objects held out too.
#
# Source:   the images of Leibe and Schiele, CVPR 2003, under the protocol of the paper's Table 1.
# Command:  capsweep run eth80-azimuth data.path=eth80.zip
#           It needs a folder or zip with a metadata.csv of file_name, label, instance and azimuth.
# Cost:     about 50 minutes on two CPU cores.
# Expected: see results/published/eth80-azimuth.
name: eth80-azimuth
data:
  path: eth80.zip
  size: 28
  group_by: [label, instance] # of each class's ten objects: seven, one and two
  val_size: 0.125
  train_where:
    azimuth: [315, 333, 338, 0, 22, 27, 45]
model:
  widths: [32, 8, 8, 8]
train:
  recipe: ours
  epochs: 100
  batch_size: 32
seeds: 20 # with three, the interval of a difference is ±4 points
variants:
  capsules ours: {}
  capsules strong: {train.recipe: strong}
  uniform strong: {model.prior: uniform, train.recipe: strong}
  pooled_cnn strong: {model: pooled_cnn, train.recipe: strong}
table:
  rows: config
  metrics: [params, val_error, tests]
