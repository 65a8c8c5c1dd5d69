# yaml-language-server: $schema=../../schema/experiment.json
extends: vgg-5
description: VGG-19 with BatchNorm on HINT10, split by donor.
dataset: hint10
