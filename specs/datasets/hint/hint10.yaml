# yaml-language-server: $schema=../../schema/dataset.json
extends: hint5
description: A reconstruction of HINT10. The paper's text gives neither its slides nor all its tissues.
source:
  slides_per_tissue: 23
  tissues:
    - Brain - Cerebellum
    - Brain - Cortex
    - Heart - Atrial Appendage
    - Heart - Left Ventricle
    - Liver
    - Muscle - Skeletal
    - Ovary
    - Pancreas
    - Spleen
    - Uterus
