# yaml-language-server: $schema=../schema/experiment.json
kind: sweep
description: How many slides does it take? Each replicate tests on two slides that it holds out.
dataset: kather
vary: donors
sizes: [2, 3, 4, 6, 8]
encoders: [resnet18.a1_in1k, resnet50.a1_in1k]
