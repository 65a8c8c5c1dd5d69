# yaml-language-server: $schema=../../schema/experiment.json
extends: resnet-10
description: ResNet-152 on HINT10, as published.
protocol: paper
