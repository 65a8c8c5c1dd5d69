# yaml-language-server: $schema=../../schema/experiment.json
extends: inception-5
description: Inception v3 on HINT5, as published.
protocol: paper
