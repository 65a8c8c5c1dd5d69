# yaml-language-server: $schema=../../schema/dataset.json
description: Your own prostate images, in the folders benign/ and carcinoma/. The paper's are not public.
source: {kind: folders, path: inputs/prostate}
content: tiles
