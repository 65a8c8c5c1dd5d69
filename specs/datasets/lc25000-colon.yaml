# yaml-language-server: $schema=../schema/dataset.json
# tiles.csv has the columns path, label (colon_aca or colon_n) and original; see docs/data.md.
description: >-
  Images 1 to 500 of colon carcinoma and of benign colon from LC25000, downsized to 224 px. They are
  flipped and rotated copies of 435 originals. An original stands in for the slide; patients are
  unknown.
credit: >-
  Borkowski et al., arXiv:1912.12142, offered freely to researchers. Downsized in GitHub's
  ilkayGkbdk/Colon-Cancer-Detection (commit b9916f2). Grouped by GeorgeBatch/LC25000-clean,
  doi:10.1007/978-3-031-73748-0_2.
source:
  kind: table
  path: inputs/lc25000-colon/tiles.csv
  columns: {slide: original}
content: tiles
identifiers: public
