"""Parses the GeoJSON of QuPath, TRIDENT and scripts."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from histodap.datasets.annotations import Annotation, Origin, parse_origin
from histodap.datasets.area import box_of
from histodap.datasets.columns import is_heading_of
from histodap.errors import HistodapError
from histodap.storage.sheets import cell_text

_REGION_TYPES = {"annotation", "tmacore", "tma_core", "pathannotationobject", "tmacoreobject"}
_OLD_QUPATH_IDS = {
    *(f"Path{kind}Object" for kind in ("Annotation", "Detection", "Cell", "Tile")),
    "TMACoreObject",
}


def parse_geojson(data: bytes) -> list[Annotation]:
    try:
        content = json.loads(data)
        collection = {"features": content} if isinstance(content, list) else content
        origin = parse_origin(collection.get("origin"))
        features = collection.get("features", [collection])
        return [parsed for feature in features if (parsed := _parse_feature(feature, origin))]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise HistodapError(f"not GeoJSON features ({error!r})") from None


def _parse_feature(feature: Mapping[str, Any], origin: Origin | None) -> Annotation | None:
    """None for a point, a line, a detected cell or a missing core."""
    geometry = feature["geometry"]
    properties = feature.get("properties") or {}
    qupath_type = properties.get("objectType") or properties.get("object_type")
    if not qupath_type and feature.get("id") in _OLD_QUPATH_IDS:
        qupath_type = feature["id"]
    is_region = (qupath_type or "annotation").lower() in _REGION_TYPES
    is_polygon = geometry["type"] in ("Polygon", "MultiPolygon")
    if not (is_region and is_polygon) or properties.get("isMissing"):
        return None
    given = [geometry["coordinates"]] if geometry["type"] == "Polygon" else geometry["coordinates"]
    polygons = [[np.array(ring, float)[:, :2].round(1).tolist() for ring in own] for own in given]
    if not np.isfinite(box_of(polygons)).all() or any(len(r) < 3 for own in polygons for r in own):
        raise ValueError("a ring needs three finite corners")
    label = properties.get("classification") or {}
    label = (
        label if isinstance(label, str) else label.get("name", ": ".join(label.get("names", ())))
    )
    stated = properties | (properties.get("metadata") or {})
    donor = next((own for key, own in stated.items() if is_heading_of(key, "donor")), None)
    if origin is None and qupath_type:
        origin = "bounds"
    elif origin is None and "tissue_id" in properties:  # TRIDENT's contours
        origin = "slide"
    name = cell_text(properties.get("name"))
    return Annotation(polygons, name, cell_text(label), cell_text(donor), origin)
