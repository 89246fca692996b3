# Capsules on a frozen, pretrained stem beside the paper's one convolution, on new objects.
#
# Source:   ETH-80, the images of Leibe and Schiele, CVPR 2003; timm's ResNet-18, trained on ImageNet.
# Command:  capsweep run eth80-stems data.path=eth80.zip
#           It needs timm, and a folder or zip with a metadata.csv of file_name, label and instance.
# Cost:     a few minutes on two CPU cores.
# Expected: see results/published/eth80-stems.
name: eth80-stems
data:
  path: eth80.zip
  size: 48
  group_by: [label, instance] # of each class's ten objects: seven, one and two
  val_size: 0.125
  tests:
    noise: {noise: 0.05}
    occlusion: {occlusion: 0.25}
    fgsm: {attack: fgsm, epsilon: 0.01}
model:
  widths: [32, 8, 8, 8]
train:
  recipe: ours
  epochs: 5
  batch_size: 32
metrics: [routing]
seeds: 3
variants: # both stems leave about a quarter of the image's side
  plain: {model.strides: [4, 2, 1]}
  resnet18: {model.stem: "timm:resnet18.a1_in1k"}
