# yaml-language-server: $schema=../schema/experiment.json
extends: kather
description: The same tiles and folds as kather, with DINOv2's small transformer for ResNet-50.
encoder: facebook/dinov2-small
compare_with: kather
