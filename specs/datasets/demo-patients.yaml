# yaml-language-server: $schema=../schema/dataset.json
description: >-
  Synthetic slides of made-up patients from three made-up hospitals, drawn by histodap.
  A positive patient's slides each hold one small focus of crowded nuclei.
source:
  kind: synthetic
  labels: biomarker
  donors: 80
  pixels: 640
tiles:
  size: 128
