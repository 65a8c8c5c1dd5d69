# yaml-language-server: $schema=../schema/experiment.json
description: The three classes that are hardest to tell apart, on frozen ResNet-18 features.
dataset: kather
labels: {TUMOR: tumour, STROMA: stroma, COMPLEX: complex}
encoder: resnet18.a1_in1k
heads: [logistic]
fractions: [1.0]
repeats: 1
controls: false
umap: false
