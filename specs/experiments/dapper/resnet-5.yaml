# yaml-language-server: $schema=../../schema/experiment.json
description: ResNet-152 on HINT5, split by donor.
dataset: hint5
encoder: resnet152.tv_in1k
heads: [fch, svm, rf]
unit: tile
