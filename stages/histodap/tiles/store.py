"""The tile store: Parquet shards with a row per tile, and an index over them."""

import io
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from histodap.compute.arrays import Array
from histodap.datasets.catalog import ENCODINGS, Catalog, Outcome
from histodap.datasets.manifest import ListedFile
from histodap.storage.checksums import digest
from histodap.storage.files import reading
from histodap.storage.parquet import open_table, read_facts, read_table, stamped
from histodap.tiles.fingerprint import ANGLES, RINGS
from histodap.tiles.images import decode

PLACES = "places"
"""The encoding of a whole slide's shard, whose `data` says where to read each tile."""
_SCHEMA = pa.schema(
    dict.fromkeys(("tile", "file"), pa.string())
    | dict.fromkeys(("x", "y", "extent"), pa.int64())
    | dict.fromkeys(("fingerprint", "data"), pa.binary())
)
_BYTES_PER_GROUP = 750_000
"""Small enough to be copied and compressed within the cache."""


@dataclass(frozen=True)
class Tile:
    tile: str
    file: str
    data: bytes
    fingerprint: bytes
    x: int | None = None
    y: int | None = None
    extent: int | None = None


class ShardWriter:
    def __init__(self, path: Path, encoding: str) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self._encoding = encoding
        self._pending: list[Tile] = []
        self._writer = pq.ParquetWriter(
            path,
            _SCHEMA,
            compression="zstd",
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
            store_schema=False,
        )

    def __enter__(self) -> Self:
        return self

    def add(self, tile: Tile) -> None:
        self._pending.append(tile)
        if len(self._pending) * len(tile.data) > _BYTES_PER_GROUP:
            self._flush()

    def _flush(self) -> None:
        if self._pending:
            self._writer.write_table(pa.Table.from_pylist(list(map(vars, self._pending)), _SCHEMA))
            self._pending.clear()

    def __exit__(self, *_: object) -> None:
        with self._writer:
            self._flush()
            outcomes = {file: asdict(outcome) for file, outcome in self.outcomes.items()}
            facts = {"encoding": self._encoding, "outcomes": outcomes}
            self._writer.add_key_value_metadata(stamped(_SCHEMA, facts).metadata)


def read_outcomes(shard: Path) -> dict[str, Outcome]:
    return {file: Outcome(**outcome) for file, outcome in read_facts(shard)["outcomes"].items()}


def have_same_tiles(first: Path, second: Path) -> bool:
    """Compares two shards by content, since their bytes depend on the libraries that wrote them."""
    outcomes = [read_outcomes(first), read_outcomes(second)]
    for outcome in (*outcomes[0].values(), *outcomes[1].values()):
        outcome.facts.pop("picture", None)
    if outcomes[0] != outcomes[1]:
        return False
    columns = [name for name in _SCHEMA.names if name != "data"]
    if not read_table(first, columns).equals(read_table(second, columns)):
        return False
    return all(map(operator.eq, read_data(first), read_data(second)))


def read_data(shard: Path) -> Iterator[tuple[str, bytes]]:
    """Each tile's id and stored bytes, a few in memory at a time."""
    with reading(shard), open_table(shard) as file:
        for group in range(file.num_row_groups):
            rows = file.read_row_group(group, columns=["tile", "data"], use_threads=False)
            yield from zip(rows["tile"].to_pylist(), rows["data"].to_pylist(), strict=True)


def as_image(data: bytes, encoding: str) -> Image.Image:
    """`data` is a square of raw RGB, or a ready-made tile's file as it came."""
    if encoding == "file":
        return decode(io.BytesIO(data))
    side = round((len(data) / 3) ** 0.5)
    return Image.frombytes("RGB", (side, side), data)


@contextmanager
def tile_readers(
    shard: Path, file: ListedFile | None
) -> Iterator[Iterator[tuple[str, Callable[[], Image.Image | None]]]]:
    """Each tile's id, and what reads its image. A whole slide's are in `file`, and may be None."""
    encoding = read_facts(shard)["encoding"]
    if encoding != PLACES:
        yield ((tile, partial(as_image, data, encoding)) for tile, data in read_data(shard))
        return
    from histodap.tiles.slide import Slide

    assert file is not None
    [outcome] = read_outcomes(shard).values()
    with Slide(file.path, file.mpp, outcome.facts.get("apply_icc", False)) as slide:
        places = ((tile, np.frombuffer(own, "<i8").tolist()) for tile, own in read_data(shard))
        yield ((tile, partial(slide.tile, *place)) for tile, place in places)


def pack_place(x: int, y: int, extent: int, size: int) -> bytes:
    return np.array([x, y, extent, size], "<i8").tobytes()


def picture_name(file: str) -> str:
    return f"{re.sub(r'[^A-Za-z0-9_-]+', '_', file)[-60:]}-{digest(file)[:8]}.jpg"


class TileSet(Catalog):
    """A folder written by the tiles stage."""

    @property
    def masks(self) -> Path:
        return self.folder / "masks"

    @property
    def has_pixels(self) -> bool:
        """False for whole slides, which are stored as coordinates, and for feature files."""
        if self.content == "features":
            return False
        return bool(read_facts(next(self.shards.glob("*.parquet")))["encoding"] != PLACES)

    def images(self, rows: pd.DataFrame) -> Iterator[tuple[int, Image.Image]]:
        """For rows of the index, each one's label in `rows` and its image, shard by shard."""
        encoding = ENCODINGS[self.content]
        for shard, own in rows.groupby("shard"):
            wanted = dict(zip(own.row, own.index, strict=True))
            for row, (_, data) in enumerate(
                islice(read_data(self.shards / shard), max(wanted) + 1)
            ):
                if row in wanted:
                    yield wanted[row], as_image(data, encoding)

    def fingerprints(self, rows: pd.DataFrame) -> tuple[Array, Array]:
        """The labels of those rows of the index that have one, and (rows, RINGS, ANGLES)."""
        found: dict[int, bytes] = {}
        for shard, own in rows.groupby("shard"):
            stored = read_table(self.shards / shard, ["fingerprint"]).fingerprint.to_numpy()[
                own.row
            ]
            found |= {label: data for label, data in zip(own.index, stored, strict=True) if data}
        labels = sorted(found)
        prints = np.frombuffer(b"".join(found[label] for label in labels), np.uint8)
        return np.array(labels, int), prints.reshape(-1, RINGS, ANGLES)
