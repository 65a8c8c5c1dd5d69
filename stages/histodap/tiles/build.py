"""The tiles stage: a shard per slide, an index, and an account of every listed file."""

import base64
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pandas as pd

from histodap.compute.parallel import parallel_map
from histodap.compute.progress import say
from histodap.datasets.area import Area, area_digest
from histodap.datasets.catalog import Outcome, refuse_unusable
from histodap.datasets.manifest import ListedFile, Manifest
from histodap.errors import HistodapError
from histodap.spec.dataset import Tiling
from histodap.storage.checksums import digest
from histodap.storage.parquet import read_table
from histodap.storage.shards import Job, ShardFolder
from histodap.storage.versions import get_algorithm_id
from histodap.tiles.header import NO_PROFILE, Header, read_header
from histodap.tiles.shard import Tiler
from histodap.tiles.store import TileSet, picture_name, read_outcomes

_USUAL_BATCH, _LARGEST_BATCH = 48, 128


@dataclass(frozen=True)
class TileBuilder:
    manifest: Manifest
    root: Path
    tiling: Tiling
    skip_unusable: bool
    target: TileSet
    checksum_cache: Path

    @property
    def _tiler(self) -> Tiler:
        return Tiler(self.manifest.content, self.tiling)

    @property
    def _shard_folder(self) -> ShardFolder[Sequence[ListedFile]]:
        return ShardFolder(
            self.target.shards,
            ".parquet",
            self.checksum_cache,
            write=self._tiler.write_shard,
            is_reproduced=self._tiler.is_reproduced,
            is_final=_is_clean,
        )

    def build(self) -> None:
        files = self.manifest.to_read(self.root)
        earlier = _earlier_shards(self.target)
        if not self.skip_unusable:
            new_files = [file for file in files if file.name not in earlier]
            opened = parallel_map(self._tiler.check_header, new_files, "Opening files")
            if any(outcome.problem for outcome in opened):
                refuse_unusable(self.manifest, inspect(files, self._tiler))
        headers = self._read_headers(files)
        shards = self._shard_folder.build(self._create_jobs(files, headers, earlier), "Tiling")
        outcomes = {
            name: outcome for shard in shards for name, outcome in read_outcomes(shard).items()
        }
        parts = (read_table(shard, ["tile", "file", "x", "y", "extent"]) for shard in shards)
        tiles = pd.concat(
            part.assign(shard=shard.name, row=range(len(part)))
            for shard, part in zip(shards, parts, strict=True)
        )
        self.target.write(self._add_icc_profiles(headers), outcomes, tiles, self.skip_unusable)
        _write_masks(outcomes, self.target.masks)

    def spot_check(self) -> bool:
        files = self.manifest.to_read(self.root)
        headers = self._read_headers(files)
        jobs = self._create_jobs(files, headers, _earlier_shards(self.target))
        if not self._shard_folder.spot_check(jobs):
            return False
        # Release 0.2.0 recorded no profiles. A rerun adds them, and keeps every shard.
        return not _get_icc_profiles(headers) or "icc_profile" in self.target.files()

    def _add_icc_profiles(self, headers: Mapping[str, Header]) -> Manifest:
        """The manifest, with an `icc_profile` column if any slide has a profile."""
        if not (profiles := _get_icc_profiles(headers)):
            return self.manifest
        if len(distinct := set(profiles.values())) > 1 and not self.tiling.apply_icc:
            say(
                f"The slides have {len(distinct)} different ICC profiles, so equal pixel values "
                "are different colours. `tiles.apply_icc: true` converts them to sRGB."
            )
        files = self.manifest.files
        return replace(self.manifest, files=files.assign(icc_profile=files.name.map(profiles)))

    def _read_headers(self, files: Sequence[ListedFile]) -> dict[str, Header]:
        """By file name. Ready-made tiles have none."""
        if self.manifest.content != "slides":
            return {}
        headers = parallel_map(partial(read_header, tiling=self.tiling), files, "Reading headers")
        return {file.name: header for file, header in zip(files, headers, strict=True)}

    def _create_jobs(
        self, files: Sequence[ListedFile], headers: Mapping[str, Header], earlier: Mapping[str, str]
    ) -> list[Job[Sequence[ListedFile]]]:
        is_cut = self.manifest.content == "slides"
        settings = self.tiling.model_dump() if is_cut else None
        return [
            Job(
                batch,
                key=digest([settings, list(map(_identity, batch))]),
                stamp=_compute_stamp(headers.get(batch[0].name)),
                earlier=earlier.get(batch[0].name),
            )
            for batch in (([file] for file in files) if is_cut else _batches(files))
        ]


def _get_icc_profiles(headers: Mapping[str, Header]) -> dict[str, str]:
    """By file name. Empty if no slide has a profile."""
    profiles = {name: header.icc_profile for name, header in headers.items() if header.icc_profile}
    return {} if set(profiles.values()) == {NO_PROFILE} else profiles


def _compute_stamp(header: Header | None) -> str:
    algorithm_id = get_algorithm_id("tile shard")
    if header and header.corrections:
        return digest([algorithm_id, header.corrections])
    return algorithm_id


def _identity(file: ListedFile) -> list[object]:
    area = [] if file.area == Area() else [area_digest(file.area.as_text())]
    return [file.name, file.sha256, file.mpp, file.level0_scale, *area]


def inspect(files: Sequence[ListedFile], tiler: Tiler) -> dict[str, Outcome]:
    found = parallel_map(tiler.inspect, files, f"Checking {tiler.content}")
    return {file.name: outcome for file, outcome in zip(files, found, strict=True)}


def _earlier_shards(target: TileSet) -> dict[str, str]:
    with suppress(HistodapError):
        index = target.index()
        return dict(zip(index.file, index.shard, strict=True))
    return {}


def _is_clean(shard: Path) -> bool:
    return all(outcome.is_clean for outcome in read_outcomes(shard).values())


def _batches(files: Sequence[ListedFile]) -> Iterator[list[ListedFile]]:
    """Batches end at names with a certain hash, so that one new tile changes only one batch."""
    batch = []
    for file in files:
        batch.append(file)
        if len(batch) == _LARGEST_BATCH or int(digest(file.name), 16) % _USUAL_BATCH == 0:
            yield batch
            batch = []
    if batch:
        yield batch


def _write_masks(outcomes: Mapping[str, Outcome], folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for name, outcome in outcomes.items():
        if picture := outcome.facts.get("picture"):
            folder.mkdir(exist_ok=True)
            (folder / picture_name(name)).write_bytes(base64.b64decode(picture))
