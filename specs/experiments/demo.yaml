# yaml-language-server: $schema=../schema/experiment.json
description: Tells four tissues apart, with a plan small enough for a laptop.
dataset: demo
encoder: resnet18.a1_in1k
unit: tile
heads: [svm, rf, fch, logistic]
repeats: 3
rf: {trees: 100}
fch: {hidden: [256], epochs: 5, lr: 1e-3}
