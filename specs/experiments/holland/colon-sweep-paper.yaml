# yaml-language-server: $schema=../../schema/experiment.json
extends: colon-sweep
description: Holland's three networks and split by image, on public images in place of the paper's.
protocol: paper
encoders: [torchvision/resnet50, torchvision/alexnet, torchvision/squeezenet1_1]
