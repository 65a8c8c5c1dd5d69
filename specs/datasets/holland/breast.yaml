# yaml-language-server: $schema=../../schema/dataset.json
description: Your own breast images, in the folders benign/ and carcinoma/. The paper's are not public.
source: {kind: folders, path: inputs/breast}
content: tiles
