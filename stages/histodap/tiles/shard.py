"""Turns listed files into tiles: a slide, or a batch of ready-made tiles."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from histodap.datasets.catalog import ENCODINGS, Outcome, UnusableError, outcome_of
from histodap.datasets.manifest import ListedFile
from histodap.spec.dataset import Content, Tiling
from histodap.tiles import cutting
from histodap.tiles.color import require_interleaved_channels
from histodap.tiles.fingerprint import fingerprint
from histodap.tiles.images import MAX_FILE_BYTES, decode
from histodap.tiles.store import PLACES, ShardWriter, Tile, have_same_tiles


@dataclass(frozen=True)
class Tiler:
    content: Content
    tiling: Tiling

    def tiles(self, file: ListedFile, keep: Callable[[Tile], None]) -> dict[str, Any]:
        """Hand each tile of the file to `keep` and return its summary, or raise UnusableError."""
        if self.content == "tiles":
            keep(_ready_made(file))
            return {}
        with cutting.open_slide(file.path, file.mpp, self.tiling) as slide:
            return cutting.cut(slide, file, self.tiling, keep)

    def write_shard(self, files: Sequence[ListedFile], path: Path) -> None:
        is_whole = self.content == "slides" and self.tiling.per_slide is None
        with ShardWriter(path, PLACES if is_whole else ENCODINGS[self.content]) as writer:
            for file in files:
                writer.outcomes[file.name] = outcome_of(file, partial(self.tiles, keep=writer.add))

    def is_reproduced(self, files: Sequence[ListedFile], shard: Path) -> bool:
        with TemporaryDirectory() as directory:
            recomputed = Path(directory) / shard.name
            self.write_shard(files, recomputed)
            return have_same_tiles(shard, recomputed)

    def check_header(self, file: ListedFile) -> Outcome:
        """Only what shows at once: a missing file, or a slide that does not open."""
        return outcome_of(file, partial(self._open, find_tissue=False))

    def inspect(self, file: ListedFile) -> Outcome:
        """All that can be told without cutting tiles."""
        if self.content == "tiles":
            return outcome_of(file, partial(self.tiles, keep=lambda _: None))
        return outcome_of(file, partial(self._open, find_tissue=True))

    def _open(self, file: ListedFile, find_tissue: bool) -> dict[str, Any]:
        if self.content == "slides":
            with cutting.open_slide(file.path, file.mpp, self.tiling) as slide:
                if find_tissue:
                    found = len(cutting.lay_out(slide, file, self.tiling).corners)
                    return {"tiles": min(found, self.tiling.per_slide or found)}
        return {}


def _ready_made(file: ListedFile) -> Tile:
    if file.path.stat().st_size > MAX_FILE_BYTES:
        raise UnusableError(f"larger than the limit of {MAX_FILE_BYTES:,} bytes for a tile")
    require_interleaved_channels(file.path)
    data = file.path.read_bytes()
    try:
        return Tile(file.name, file.name, data, fingerprint(decode(io.BytesIO(data))))
    except OSError as error:
        raise UnusableError(f"not a usable tile: {error}") from None
