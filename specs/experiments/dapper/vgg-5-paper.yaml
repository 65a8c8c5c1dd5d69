# yaml-language-server: $schema=../../schema/experiment.json
extends: vgg-5
description: VGG-19 with BatchNorm on HINT5, as published.
protocol: paper
