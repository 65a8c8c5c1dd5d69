# yaml-language-server: $schema=../../schema/experiment.json
extends: vgg-5-paper
description: S4 Table. A polynomial learning rate against the fixed one.
heads: [fch]
fch: {schedule: polynomial, lr: 1e-3}
compare_with: vgg-5-paper
