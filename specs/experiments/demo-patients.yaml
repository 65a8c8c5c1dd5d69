# yaml-language-server: $schema=../schema/experiment.json
description: Predicts a made-up biomarker for each patient, and asks whether the image adds to age.
dataset: demo-patients
encoder: resnet18.a1_in1k
heads: [logistic, abmil]
baseline: [age]
subgroups: [sex]
repeats: 2
