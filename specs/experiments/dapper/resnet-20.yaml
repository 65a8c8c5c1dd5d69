# yaml-language-server: $schema=../../schema/experiment.json
extends: resnet-5
description: ResNet-152 on HINT20, split by donor.
dataset: hint20
