# yaml-language-server: $schema=../schema/experiment.json
description: Carcinoma against benign colon, learned on LC25000 and tested on another lab's tiles.
dataset: lc25000-colon
labels: {colon_aca: carcinoma, colon_n: benign}
external:
  dataset: kather
  labels: {TUMOR: carcinoma, MUCOSA: benign}
encoder: resnet50.a1_in1k
heads: [svm, logistic]
