# yaml-language-server: $schema=../../schema/experiment.json
extends: vgg-10
description: VGG-19 with BatchNorm on HINT10, as published.
protocol: paper
