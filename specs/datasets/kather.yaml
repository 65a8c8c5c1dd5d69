# yaml-language-server: $schema=../schema/dataset.json
description: >-
  1,450 of the 5,000 colorectal tiles (150 px, 8 classes, 10 slides): for each slide and class, the
  first 25 by file name.
credit: Kather et al., Sci Rep 6:27988 (2016), doi:10.5281/zenodo.53169, CC BY 4.0.
source:
  kind: archive
  url: https://zenodo.org/records/53169/files/Kather_texture_2016_image_tiles_5000.zip
  checksum: md5:0ddbebfc56344752028fda72602aaade
  bytes: 258098431
  folder: Kather_texture_2016_image_tiles_5000
  label: '^\d+_([^/]+)/'
  slide: 'CRC-Prim-HE-(\d\d)'
  first: 25
  files_sha256: 528b54659360f881fdd80e2d76f738d19b20d347c649e1dad5eb3508b935b78d
content: tiles
tile_mpp: 0.495
identifiers: public
