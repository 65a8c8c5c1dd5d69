# yaml-language-server: $schema=../schema/experiment.json
kind: sweep
description: How many LC25000 images does it take to tell carcinoma from benign colon in another lab?
dataset: lc25000-colon
labels: {colon_aca: carcinoma, colon_n: benign}
external:
  dataset: kather
  labels: {TUMOR: carcinoma, MUCOSA: benign}
positive: carcinoma
encoders: [resnet18.a1_in1k, resnet50.a1_in1k, inception_v3.tv_in1k]
