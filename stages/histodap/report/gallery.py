"""The gallery: pictures of tissue, kept apart so that a report can be shared without them."""

import base64
import io
from collections import defaultdict
from typing import Any

from PIL import Image

from histodap.compute.arrays import rng_for
from histodap.features.inputs import Inputs
from histodap.report.pages import render_page
from histodap.report.pseudonyms import Pseudonyms
from histodap.splits.base import CROSS_VALIDATION
from histodap.stats.predictions import Analysis, Predictions
from histodap.stats.scoring import best_first
from histodap.tiles.store import picture_name

TILES_PER_ROW, MAX_COPIES, MAX_MASKS = 6, 12, 60
_SIDE = 160
Pictures = dict[str, list[tuple[str, str]]]
"""Captions and base64 JPEGs under each title."""


def gallery_page(
    name: str, record: Predictions[Any], inputs: Inputs, pseudonyms: Pseudonyms | None
) -> str:
    wanted: dict[str, dict[str, list[tuple[str, int]]]] = {}
    if inputs.has_pixels and CROSS_VALIDATION in record.evaluations:
        wanted |= _right_and_confused(record)
    if inputs.has_pixels and len(record.copies):
        pairs = enumerate(record.copies[:MAX_COPIES], 1)
        wanted["Copies"] = {
            f"Pair {at}": [(record.samples.tile[row], row) for row in pair] for at, pair in pairs
        }
    rows = sorted({row for groups in wanted.values() for own in groups.values() for _, row in own})
    pictures = {row: _jpeg(image) for row, image in inputs.images(rows)}
    sections = {
        heading: {
            title: [(caption, pictures[row]) for caption, row in own]
            for title, own in groups.items()
        }
        for heading, groups in wanted.items()
        if groups
    }
    if masks := _masks(inputs, pseudonyms):
        sections["Tissue masks"] = masks
    return render_page("gallery.html", {"name": name, "sections": sections})


def _right_and_confused(record: Analysis) -> dict[str, dict[str, list[tuple[str, int]]]]:
    evaluation = record.evaluations[record.external or CROSS_VALIDATION]
    predicted = evaluation.predicted[best_first(record)[0]][0]
    right: dict[str, list[tuple[str, int]]] = defaultdict(list)
    confused: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for at in rng_for(record.settings.seed, "gallery").permutation(len(evaluation.rows)):
        row, truth, guess = (
            evaluation.rows[at],
            record.classes[evaluation.truth[0, at]],
            record.classes[predicted[at]],
        )
        shelf = (right if guess == truth else confused)[truth]
        if len(shelf) < TILES_PER_ROW:
            tile = record.samples.tile[row]
            shelf.append((tile if guess == truth else f"taken for {guess}: {tile}", row))
    return {"Right": dict(sorted(right.items())), "Confused": dict(sorted(confused.items()))}


def _jpeg(image: Image.Image) -> str:
    image.thumbnail((_SIDE, _SIDE))
    content = io.BytesIO()
    image.save(content, "JPEG", quality=85)
    return base64.b64encode(content.getvalue()).decode()


def _masks(inputs: Inputs, pseudonyms: Pseudonyms | None) -> Pictures:
    found = {}
    for dataset, tiles in inputs.tile_sets.items():
        if tiles.content == "slides":
            files = tiles.files().query("tiles > 0")
            files["caption"] = (pseudonyms.hide(files) if pseudonyms else files).name
            title = (
                f"{dataset}: tissue in green, pen in orange, tiles in black. "
                f"{min(MAX_MASKS, len(files))} of "
                f"{len(files)} slides; all are in data/tiles/{tiles.folder.name}/masks"
            )
            found[title] = [
                (
                    f"{file.caption}: {file.tiles} tiles",
                    base64.b64encode((tiles.masks / picture_name(file.name)).read_bytes()).decode(),
                )
                for file in files.head(MAX_MASKS).itertuples()
            ]
    return found
