# yaml-language-server: $schema=../../schema/experiment.json
extends: colon-sweep-paper
description: The same models on breast and prostate, where a specific one is at chance.
external:
  - {dataset: kather, labels: {TUMOR: carcinoma, MUCOSA: benign}}
  - {dataset: breast, off_target: true}
  - {dataset: prostate, off_target: true}
