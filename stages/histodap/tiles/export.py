"""Writes a tile set as class folders of PNG files, the way HINT was shared."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import pandas as pd

from histodap.compute.parallel import parallel_map
from histodap.errors import HistodapError
from histodap.storage.checksums import digest
from histodap.storage.files import keep_out_of_git, new_folder
from histodap.storage.sheets import write_frame
from histodap.tiles.store import TileSet


def safe_names(texts: Iterable[str]) -> dict[str, str]:
    """A distinct file name for each text, unchanged where that is safe on every system."""
    names, taken = {}, set()
    # Texts that are already safe come first, and so keep their names.
    for text in sorted(set(texts), key=lambda text: (_sanitize_name(text) != text, text)):
        name = _sanitize_name(text)
        if name.casefold() in taken:
            name += f"-{digest(text)[:8]}"
        taken.add(name.casefold())
        names[text] = name
    return names


def _sanitize_name(text: str) -> str:
    return re.sub(r"[^\w ()@,.-]|^[ .@-]|[ .]$", "_", text).encode()[:160].decode(errors="ignore")


def export_tiles(tiles: TileSet, target: Path) -> int:
    """Also writes tiles.csv, a table that keeps each tile's slide and donor."""
    if not tiles.index_file.exists() or tiles.content == "features":
        raise HistodapError("no tiles to export: the dataset holds feature files, or was not run")
    if not tiles.has_pixels:
        raise HistodapError("whole slides are stored as coordinates; set `tiles.per_slide` and run")
    index = tiles.index()
    folders, files = (
        index.label.map(safe_names(index.label)),
        index.tile.map(safe_names(index.tile)),
    )
    index["path"] = folders + "/" + files + ".png"
    with new_folder(target) as folder:
        keep_out_of_git(folder)
        batches = [rows for _, rows in index.groupby("shard")]
        parallel_map(partial(_save_images, tiles, folder), batches, "Exporting")
        table = index[["path", "label", "slide", "donor", "site", "x", "y"]].dropna(
            axis=1, how="all"
        )
        write_frame(folder / "tiles.csv", table)
    return len(index)


def _save_images(tiles: TileSet, folder: Path, rows: pd.DataFrame) -> None:
    for row, image in tiles.images(rows):
        path = folder / rows.path[row]
        path.parent.mkdir(exist_ok=True)
        image.save(path, compress_level=1)
