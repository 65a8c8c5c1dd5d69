# yaml-language-server: $schema=../../schema/dataset.json
extends: hint5
description: A reconstruction of HINT30. The paper's text gives neither its slides nor all its tissues.
source:
  slides_per_tissue: 18
  tissues:
    - Adrenal Gland
    - Artery - Aorta
    - Bladder
    - Brain - Cerebellum
    - Brain - Cortex
    - Colon - Sigmoid
    - Colon - Transverse
    - Esophagus - Gastroesophageal Junction
    - Esophagus - Mucosa
    - Esophagus - Muscularis
    - Heart - Atrial Appendage
    - Heart - Left Ventricle
    - Kidney - Cortex
    - Liver
    - Lung
    - Minor Salivary Gland
    - Muscle - Skeletal
    - Nerve - Tibial
    - Ovary
    - Pancreas
    - Pituitary
    - Prostate
    - Skin - Sun Exposed (Lower leg)
    - Small Intestine - Terminal Ileum
    - Spleen
    - Stomach
    - Testis
    - Thyroid
    - Uterus
    - Vagina
