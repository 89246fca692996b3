# Generative capsules trained on upright MNIST without labels, tested turned and transformed.
#
# Source:   Smith, "Are capsules a good idea? A generative perspective" (arXiv 2004.03553).
# Command:  capsweep run generative-upright
#           With affNIST's file, add data.tests.affnist=affnist
# Cost:     about ten minutes on two CPU cores.
# Essay:    accuracy upright, at 180° and on affNIST: presences 0.96, 0.44 and 0.88; with poses
#           0.97, 0.65 and 0.92; a VAE 0.94, 0.34 and 0.40.
# Expected: see results/published/generative-upright.
name: generative-upright
data:
  name: mnist
  size: 40
  resize: 28
  shift: 2 # the VAE does not follow shifts by design, so larger ones would handicap it
  val_size: 1000
  tests:
    rotated45: {rotation: 45, test_size: 2000}
    rotated90: {rotation: 90, test_size: 2000}
    rotated135: {rotation: 135, test_size: 2000}
    rotated180: {rotation: 180, test_size: 2000}
    generated-affine: {name: generated-affine, test_size: 2000}
train:
  epochs: 2
  batch_size: 64
seeds: 3
variants:
  generative: {model: generative}
  vae: {model: vae, train.epochs: 1}
  vae unshifted: {model: vae, train.epochs: 1, data.shift: 0}
  scae: {model: scae, train.epochs: 1}
table:
  rows: config
  metrics: [test_error, test_presences_error, rotated90_error, rotated180_error, generated-affine_error]
  formats: [text, md, latex] # CSV and JSON keep every column
