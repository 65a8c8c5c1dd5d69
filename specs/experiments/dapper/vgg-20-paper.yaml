# yaml-language-server: $schema=../../schema/experiment.json
extends: vgg-20
description: VGG-19 with BatchNorm on HINT20, as published.
protocol: paper
