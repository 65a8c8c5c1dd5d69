# yaml-language-server: $schema=../schema/dataset.json
description: The 1,325 test patches of KIMIA Path24, labelled by the scan that they come from.
credit: Babaie et al. Given on request, for non-commercial use, and not to be redistributed.
source: {kind: kimia24, path: inputs/Kimia_Path24.h5}
content: tiles
