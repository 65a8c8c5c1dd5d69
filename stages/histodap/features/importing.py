"""Brings other tools' feature files into the feature store, a shard for each."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histodap.compute.arrays import Array
from histodap.compute.parallel import parallel_map
from histodap.datasets.catalog import Catalog, Outcome, outcome_of
from histodap.datasets.manifest import ListedFile, Manifest
from histodap.features.feature_files import read_feature_file
from histodap.features.feature_settings import first_difference, normalize_setting
from histodap.features.store import UNNAMED_ENCODER, FeatureStore
from histodap.spec.dataset import Pool, Tiling
from histodap.storage.checksums import digest
from histodap.storage.shards import Job, ShardFolder
from histodap.storage.tensors import as_tensor, from_tensor, read_tensors, write_tensors
from histodap.storage.versions import get_algorithm_id


@dataclass(frozen=True)
class Importer:
    tiling: Tiling
    pool: Pool
    mpp: float | None = None
    """Turns coordinates that a file gives in µm into pixels."""

    def read(self, file: ListedFile) -> tuple[Outcome, dict[str, Array]]:
        tensors = {}

        def read(file: ListedFile) -> dict[str, Any]:
            found = read_feature_file(file.path, self.tiling, self.pool, self.mpp)
            named = {"features": found.features[:, None], "rows": found.rows, "xy": found.corners}
            tensors.update({name: own for name, own in named.items() if own is not None})
            return found.settings

        return outcome_of(file, read), tensors

    def write_shard(self, file: ListedFile, path: Path) -> None:
        write_tensors(path, self._create_shard_tensors(file))

    def is_reproduced(self, file: ListedFile, shard: Path) -> bool:
        stored = read_tensors(shard)
        recomputed = self._create_shard_tensors(file)
        return stored.keys() == recomputed.keys() and all(
            np.array_equal(stored[name], recomputed[name]) for name in stored
        )

    def _create_shard_tensors(self, file: ListedFile) -> dict[str, Array]:
        outcome, tensors = self.read(file)
        return tensors | {"outcome": as_tensor(asdict(outcome))}

    def inspect(self, files: Sequence[ListedFile]) -> dict[str, Outcome]:
        found = parallel_map(self._outcome, files, "Checking feature files")
        outcomes = {file.name: outcome for file, outcome in zip(files, found, strict=True)}
        _mark_odd_ones(outcomes)
        return outcomes

    def _outcome(self, file: ListedFile) -> Outcome:
        return self.read(file)[0]


@dataclass(frozen=True)
class ImportBuilder:
    importer: Importer
    manifest: Manifest
    root: Path
    skip_unusable: bool
    target: FeatureStore
    checksum_cache: Path

    @property
    def _shard_folder(self) -> ShardFolder[ListedFile]:
        return ShardFolder(
            self.target.shards,
            ".safetensors",
            self.checksum_cache,
            write=self.importer.write_shard,
            is_reproduced=self.importer.is_reproduced,
        )

    def _create_jobs(self) -> list[Job[ListedFile]]:
        settings = [self.importer.tiling.per_slide, self.importer.tiling.seed, self.importer.pool]
        stamp = get_algorithm_id("imported shard")
        return [
            Job(file, digest([settings, file.name, file.sha256]), stamp)
            for file in self.manifest.to_read(self.root)
        ]

    def spot_check(self) -> bool:
        return self._shard_folder.spot_check(self._create_jobs())

    def build(self) -> None:
        jobs = self._create_jobs()
        files = [job.source for job in jobs]
        shards = self._shard_folder.build(jobs, "Reading feature files")
        outcomes, tiles = {}, []
        for file, shard in zip(files, shards, strict=True):
            stored = read_tensors(shard, skip=["features"])
            outcomes[file.name] = Outcome(**from_tensor(stored["outcome"]))
            names = (
                [f"{file.name}#{n}" for n in stored["rows"]] if "rows" in stored else [file.name]
            )
            corners = stored["xy"].tolist() if "xy" in stored else [(None, None)] * len(names)
            tiles += [
                (name, file.name, *corner, None, shard.name, row)
                for row, (name, corner) in enumerate(zip(names, corners, strict=True))
            ]
        usual = _mark_odd_ones(outcomes)
        index = pd.DataFrame(tiles, columns=["tile", "file", "x", "y", "extent", "shard", "row"])
        Catalog(self.target.folder).write(self.manifest, outcomes, index, self.skip_unusable)
        width, name = usual.pop("width"), usual.get("encoder", UNNAMED_ENCODER)
        encoder = {"name": name, "imported": True, "settings": usual}
        made_with = {"encoder": encoder, "width": width, "views": 0}
        self.target.write_facts(made_with, {shard.name: shard.name for shard in shards})


def _mark_odd_ones(outcomes: Mapping[str, Outcome]) -> dict[str, Any]:
    """Give a problem to each file that was made unlike most. Returns the usual settings."""
    usual: dict[str, Any] = {}
    counts = Counter(setting for own in outcomes.values() for setting in own.facts.items())
    totals: Counter[tuple[str, str]] = Counter()
    for (key, value), count in counts.items():
        totals[key, normalize_setting(key, value)] += count
    spellings = [setting for setting, _ in counts.most_common()]
    for key, value in sorted(
        spellings, key=lambda item: -totals[item[0], normalize_setting(*item)]
    ):
        usual.setdefault(key, value)
    for outcome in outcomes.values():
        if difference := first_difference(outcome.facts, usual):
            outcome.problem = f"{difference} in the others"
    return usual
