# yaml-language-server: $schema=../../schema/experiment.json
extends: vgg-20-paper
description: S3 Table. The whole of VGG retrained on HINT20, here inside each fold.
finetune: {blocks: all, epochs: 50, lr: 1e-5}
adapter: off
augment: {views: 0}
heads: [fch]
repeats: 1
controls: false
