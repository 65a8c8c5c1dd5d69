# yaml-language-server: $schema=../../schema/dataset.json
description: A reconstruction of HINT5. The paper's text gives neither its slides nor all its tissues.
credit: GTEx Consortium; NCI Imaging Data Commons, doi:10.5281/zenodo.11099099, CC BY 4.0.
source:
  kind: gtex
  slides_per_tissue: 17
  tissues:
    - Brain - Cortex
    - Muscle - Skeletal
    - Ovary
    - Pancreas
    - Spleen
content: slides
