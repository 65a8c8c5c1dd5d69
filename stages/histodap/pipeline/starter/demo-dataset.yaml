# yaml-language-server: $schema=../schema/dataset.json
description: Synthetic H&E-like slides of four made-up tissues, drawn by histodap.
source:
  kind: synthetic
  donors: 40
  tissues_per_donor: 3
tiles:
  size: 128
  per_slide: 8
