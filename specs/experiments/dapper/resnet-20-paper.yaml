# yaml-language-server: $schema=../../schema/experiment.json
extends: resnet-20
description: ResNet-152 on HINT20, as published.
protocol: paper
