# yaml-language-server: $schema=../../schema/experiment.json
extends: vgg-5-paper
description: S4 Table. A step learning rate against the fixed one.
heads: [fch]
fch: {schedule: step, lr: 1e-3}
compare_with: vgg-5-paper
