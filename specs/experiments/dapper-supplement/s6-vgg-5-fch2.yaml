# yaml-language-server: $schema=../../schema/experiment.json
extends: vgg-5-paper
description: S6 Table. A head of 2 dense layers.
heads: [fch]
fch: {hidden: [256]}
compare_with: vgg-5-paper
