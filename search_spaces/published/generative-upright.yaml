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
  shift: 6 # anywhere on the canvas, as the protocol of affNIST has it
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
  generative canonical: {model: {name: generative, canonicalise: true}}
  generative single object: {model: {name: generative, single_object: true}}
  scae: # the winner of scae-search
    model: {name: scae, features: 24, deformation: 10, posterior_within: 0.7}
    train: {lr: 0.008, epochs: 4}
  vae: {model: vae}
  vae centred: {model: {name: vae, centre: true}} # follows shifts, as the capsules' encoder does
table:
  rows: config
  accuracy: true
  metrics: # a refitted probe is fitted to training images that are changed as the set's are
    [test_accuracy, rotated45_accuracy, rotated45_refitted_accuracy, rotated90_accuracy,
     rotated90_refitted_accuracy, generated-affine_accuracy, generated-affine_refitted_accuracy,
     turn90_pose_followed]
  formats: [text, md, latex] # CSV and JSON keep every column
