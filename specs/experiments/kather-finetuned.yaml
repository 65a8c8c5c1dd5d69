# yaml-language-server: $schema=../schema/experiment.json
extends: kather-frozen
description: The same, with ResNet-18's last block retrained inside each fold.
finetune: {blocks: 1, epochs: 3, lr: 3e-4}
compare_with: kather-frozen
