# yaml-language-server: $schema=../schema/experiment.json
description: Eight colorectal tissue classes, cross-validated over all ten slides.
dataset: kather
encoder: resnet50.a1_in1k
heads: [svm, rf, logistic]
