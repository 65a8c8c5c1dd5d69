# yaml-language-server: $schema=../../schema/experiment.json
# The paper does not say which HINT set trained the Adapter; this takes HINT20.
description: Transfer from HINT to KIMIA24. The label is the slide, so only a tile split is possible.
dataset: kimia24
encoder: {name: vgg19_bn.tv_in1k, output: map, adapter_from: vgg-20-paper}
protocol: paper
adapter: off
augment: {views: 0}
