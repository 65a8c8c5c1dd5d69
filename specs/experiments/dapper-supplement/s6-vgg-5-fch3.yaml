# yaml-language-server: $schema=../../schema/experiment.json
extends: vgg-5-paper
description: S6 Table. A head of 3 dense layers.
heads: [fch]
fch: {hidden: [1000, 256]}
compare_with: vgg-5-paper
