# yaml-language-server: $schema=../../schema/dataset.json
extends: hint5
description: A reconstruction of HINT20. The paper's text gives neither its slides nor all its tissues.
source:
  slides_per_tissue: 21
  tissues:
    - Adrenal Gland
    - Brain - Cerebellum
    - Brain - Cortex
    - Esophagus - Mucosa
    - Esophagus - Muscularis
    - Heart - Atrial Appendage
    - Heart - Left Ventricle
    - Kidney - Cortex
    - Liver
    - Muscle - Skeletal
    - Ovary
    - Pancreas
    - Pituitary
    - Prostate
    - Spleen
    - Stomach
    - Testis
    - Thyroid
    - Uterus
    - Vagina
