# yaml-language-server: $schema=../schema/experiment.json
extends: kather
description: The same tiles and features, with the published split by tile and its intervals.
protocol: paper
# Without these two, the split is all that sets its scores apart from those of `kather`.
adapter: off
augment: {views: 0}
