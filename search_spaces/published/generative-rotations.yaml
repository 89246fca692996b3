# Generative capsules trained and tested with growing rotation, beside two classifiers.
#
# Source:   Smith, "Are capsules a good idea? A generative perspective" (arXiv 2004.03553).
# Command:  capsweep run generative-rotations
# Cost:     90 runs of 10 epochs of MNIST. It is meant for GPUs.
# Essay:    graphs alone, in which neither its model nor the SCAE copes well with rotation.
# Expected: not run at this size. results/published/generative-rotations has the run at 180°.
name: generative-rotations
data:
  name: mnist
model:
  name: generative
train:
  recipe: none
  epochs: 10
  batch_size: 64
seeds: 3
variants:
  generative: {}
  generative canonical: {model.canonicalise: true}
  scae: # the winner of scae-search
    model: {name: scae, features: 24, deformation: 10, posterior_within: 0.7}
    train.lr: 0.008
  vae centred: {model: {name: vae, centre: true}}
  uncertain: {model: {name: uncertain, widths: [32, 8, 8, 8], concentration: 10}}
  cnn: {model: {name: cnn, filters: [16, 32, 64], hidden: 128}}
matrix:
  data.rotation: [0, 45, 90, 135, 180]
table:
  rows: config
  columns: data.rotation
  metrics: [tests, params]
  formats: [text, md, latex] # CSV and JSON keep a row for each variant, and only ours
