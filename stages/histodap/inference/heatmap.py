"""Shows where on a slide a model looked, and what it found there: a picture, and GeoJSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from histodap.compute.arrays import Array, Pixels
from histodap.dap.final_model import FinalModel
from histodap.datasets.annotations import Offset, read_bounds_offset
from histodap.datasets.manifest import ListedFile, Manifest
from histodap.errors import HistodapError, suggest
from histodap.features.inputs import Inputs
from histodap.inference.new_inputs import ENCODER, NewInputs, UnlikeTrainingError
from histodap.storage.files import atomic_write, display_path, write_text
from histodap.tiles.export import safe_names

OVERVIEW_SIDE = 1500
_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])
_EVIDENCE_COLOURS = "RdBu_r"


@dataclass(frozen=True)
class Heatmap:
    title: str
    outlines: Array
    """(tiles, 5, 2): closed squares, in pixels of the slide's finest level."""
    label: str
    evidence: Array
    """What the model makes of each tile by itself, for `label`."""
    is_probability: bool
    attention: Array | None
    """Each tile's, as a multiple of an equal share."""

    @property
    def limits(self) -> tuple[float, float]:
        return (0, 1) if self.is_probability else (self.evidence.min(), self.evidence.max())


def write_heatmaps(new: NewInputs, head: str | None, label: str | None, folder: Path) -> list[Path]:
    """`label` is by default the positive class, or else the one that the slide is given."""
    model, positive = new.saved.model(head), new.saved.card.positive
    if label is not None and label not in model.classes:
        raise HistodapError(f"there is no class {label!r}; {suggest(label, model.classes)}")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise HistodapError(f"{display_path(folder)} is not an empty folder; choose a new name")
    shown = positive if label is None else model.classes.index(label)
    stems = safe_names(
        entry.slide or entry.name for listing in new.listings for entry in listing.entries
    )
    batches = new.map(partial(_write_batch, model, shown, folder, stems))
    return [path for batch in batches for path in batch]


def _write_batch(
    model: FinalModel,
    shown: int | None,
    folder: Path,
    stems: Mapping[str, str],
    manifest: Manifest,
    inputs: Inputs,
) -> list[Path]:
    """`stems` maps each slide id to a distinct file stem."""
    if inputs.tiles.x.isna().any():
        raise UnlikeTrainingError("a heatmap needs slides, or feature files with coordinates")
    store, written = inputs.stores[ENCODER][0], []
    files = {file.name: file for file in manifest.to_read(Path.cwd())}
    for slide, tiles in inputs.tiles.groupby("slide"):
        heatmap = _explain(model, tiles, store.rows(tiles.tile), shown)
        stem = stems[slide]
        file = files[tiles.file.iloc[0]]
        is_slide = manifest.content == "slides"
        offset = read_bounds_offset(file.path) if is_slide else (0, 0)
        write_text(folder / f"{stem}.geojson", json.dumps(geojson(heatmap, offset)))
        behind = _overview(file) if is_slide else None
        with atomic_write(picture := folder / f"{stem}.png") as scratch:
            draw(heatmap, behind).savefig(scratch, format="png", dpi=150)
        written.append(picture)
    write_text(folder / ".gitignore", "*\n")  # they show patients' tissue
    return written


def _explain(model: FinalModel, tiles: pd.DataFrame, bag: Array, shown: int | None) -> Heatmap:
    attention, scores = model.explain(bag)
    is_calibrated = model.fitted.calibration is not None
    mean = scores.mean(axis=0, keepdims=True)
    calls, overall = model.classify([bag]) if model.is_pooled else (mean.argmax(axis=1), mean)
    called, predicted = calls[0], model.columns(calls, overall)["predicted"][0]
    at, corners = called if shown is None else shown, tiles[["x", "y"]].to_numpy(float)
    side = float(tiles.extent.iloc[0]) if tiles.extent.notna().all() else _spacing(corners)
    return Heatmap(
        f"{tiles.slide.iloc[0]}: predicted "
        f"{f'{predicted:.3g}' if isinstance(predicted, float) else predicted}",
        corners[:, None] + side * _SQUARE,
        str(model.classes[at]),
        scores[:, at],
        is_calibrated,
        None if attention is None else attention * len(attention),
    )


def _spacing(corners: Array) -> float:
    """Feature files give no tile size, so it is the usual distance to the nearest tile."""
    from scipy.spatial import KDTree

    distinct = np.unique(corners, axis=0)
    if len(distinct) < 2:
        return 1.0
    return float(np.median(KDTree(distinct).query(distinct, 2, p=np.inf)[0][:, 1]))


def _overview(file: ListedFile) -> tuple[Pixels, Sequence[float]]:
    """The slide, small, and the box that it covers."""
    from histodap.tiles.slide import Slide

    with Slide(file.path, file.mpp) as slide:
        downsample = max(1, max(slide.width, slide.height) / OVERVIEW_SIDE)
        return slide.overview(downsample)[0], (0, slide.width, slide.height, 0)


def draw(heatmap: Heatmap, behind: tuple[Pixels, Any] | None) -> Figure:
    meaning = "Probability of" if heatmap.is_probability else "Each tile's score:"
    layers = [(f"{meaning} {heatmap.label}", heatmap.evidence, _EVIDENCE_COLOURS)]
    if heatmap.attention is not None:
        layers.insert(0, ("Attention, in equal shares", heatmap.attention, "viridis"))
    count = len(layers) + bool(behind)
    figure = Figure((5 * count, 5.4), layout="constrained")
    figure.suptitle(heatmap.title, parse_math=False)
    panels = figure.subplots(1, count, squeeze=False)[0]
    for axes in panels:
        axes.set(aspect="equal", xticks=[], yticks=[])
        if behind:
            axes.imshow(behind[0], extent=behind[1])
    for axes, (title, values, colours) in zip(panels[-len(layers) :], layers, strict=True):
        squares = PolyCollection(list(heatmap.outlines), array=values, cmap=colours, linewidth=0)
        squares.set(alpha=0.65 if behind else 1)
        squares.set_clim(*heatmap.limits if values is heatmap.evidence else (0, values.max()))
        axes.add_collection(squares)
        figure.colorbar(squares, location="bottom", shrink=0.8).set_label(title, parse_math=False)
        if not behind:
            axes.autoscale_view()
            axes.invert_yaxis()
    return figure


def geojson(heatmap: Heatmap, bounds_offset: Offset = (0, 0)) -> dict[str, Any]:
    """Tiles as QuPath imports them: relative to the slide's bounds, and with measurements."""
    low, high = heatmap.limits
    shares = (heatmap.evidence - low) / ((high - low) or 1)
    colours = colormaps[_EVIDENCE_COLOURS](shares, bytes=True)[:, :3].tolist()
    measured = {f"evidence for {heatmap.label}": heatmap.evidence}
    if heatmap.attention is not None:
        measured["attention"] = heatmap.attention
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [outline]},
            "properties": {
                "objectType": "tile",
                "color": colours[at],
                "measurements": {name: round(float(own[at]), 5) for name, own in measured.items()},
            },
        }
        for at, outline in enumerate((heatmap.outlines - bounds_offset).tolist())
    ]
    return {"type": "FeatureCollection", "features": features}
