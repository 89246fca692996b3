# The paper's Table 2: smallNORB on its standard split.
#
# Source:   De Sousa Ribeiro, Leontidis and Kollias, NeurIPS 2020, section 4.1.
# Command:  capsweep run smallnorb [train.recipe=ours]
# Cost:     18 runs of 300 epochs of 24,300 images. It is meant for GPUs.
# Paper:    test errors of 2.2, 1.4 and 1.5% for the three widths; 1.9% for EM, 5.6% for its CNN
#           and 2.7% for ResNet-20.
# Expected: not run on the official files.
name: smallnorb
data:
  name: smallnorb
  refit: true # all five training instances of each class
train:
  recipe: paper # or ours
  epochs: 300
seeds: 3
variants:
  capsules 32-8-8-8: {model.widths: [32, 8, 8, 8]}
  capsules 64-8-16-16: {model.widths: [64, 8, 16, 16]}
  capsules 64-16-16-16: {model.widths: [64, 16, 16, 16]}
  em: {model: {name: em, widths: [64, 16, 16, 16]}}
  cnn: {model: cnn}
  resnet20: {model: resnet20}
