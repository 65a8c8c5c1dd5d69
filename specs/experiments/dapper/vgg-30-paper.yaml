# yaml-language-server: $schema=../../schema/experiment.json
extends: vgg-30
description: VGG-19 with BatchNorm on HINT30, as published.
protocol: paper
