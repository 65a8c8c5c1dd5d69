# yaml-language-server: $schema=../../schema/experiment.json
description: VGG-19 with BatchNorm on HINT5, split by donor.
dataset: hint5
encoder: {name: vgg19_bn.tv_in1k, output: map}
heads: [fch, svm, rf]
unit: tile
