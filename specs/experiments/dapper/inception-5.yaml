# yaml-language-server: $schema=../../schema/experiment.json
description: Inception v3 on HINT5, split by donor.
dataset: hint5
encoder: inception_v3.tv_in1k
heads: [fch, svm, rf]
unit: tile
