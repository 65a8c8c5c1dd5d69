# yaml-language-server: $schema=../../schema/experiment.json
extends: resnet-5
description: ResNet-152 on HINT10, split by donor.
dataset: hint10
