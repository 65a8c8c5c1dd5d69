# yaml-language-server: $schema=../../schema/experiment.json
extends: resnet-5
description: ResNet-152 on HINT5, as published.
protocol: paper
