"""Parses the XML of ASAP and of Aperio ImageScope."""

import math
from collections.abc import Iterator
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from histodap.datasets.annotations import Annotation, Origin, parse_origin
from histodap.datasets.area import Ring
from histodap.datasets.normalize import normalize_name
from histodap.errors import HistodapError

MAX_DEPTH = 32
MAX_ELEMENTS = 2_000_000
_ASAP_AREA_TYPES = ("polygon", "spline", "rectangle")
_CAMELYON16_GROUPS = {"_0", "_1", "_2"}
"""`_2` outlines normal tissue inside a tumour, as `Exclusion` does in its test set."""
_IMAGESCOPE_POLYGON, _IMAGESCOPE_RECTANGLE, _IMAGESCOPE_ELLIPSE = "012"
_ELLIPSE_VERTEX_COUNT = 64


def parse_xml(data: bytes) -> list[Annotation]:
    try:
        root = _parse_tree(data)
        origin = parse_origin(root.get("origin"))
        if root.tag == "ASAP_Annotations":
            return list(_parse_asap(root, origin or "slide"))
        if root.tag == "Annotations":
            return list(_parse_imagescope(root, origin))
        raise ValueError(f"the root element is <{root.tag}>")
    except (ValueError, LookupError, expat.ExpatError) as error:
        raise HistodapError(f"not ASAP or ImageScope XML ({error})") from None


def _parse_tree(data: bytes) -> Element:
    """Without text. Entities can only be declared in a DOCTYPE, so refusing that excludes them."""
    builder = TreeBuilder()
    parser = expat.ParserCreate()
    depth = 0
    element_count = 0

    def reject(cause: str) -> None:
        raise ValueError(f"line {parser.CurrentLineNumber}: {cause}")

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth, element_count
        depth += 1
        element_count += 1
        if depth > MAX_DEPTH:
            reject(f"nested deeper than the limit of {MAX_DEPTH} levels")
        if element_count > MAX_ELEMENTS:
            reject(f"more than the limit of {MAX_ELEMENTS:,} elements")
        builder.start(tag, attributes)

    def end_element(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    parser.StartDoctypeDeclHandler = lambda *_: reject("a DOCTYPE is not allowed")
    parser.StartElementHandler = start_element
    parser.EndElementHandler = end_element
    parser.Parse(data, True)
    return builder.close()


def _parse_asap(root: Element, origin: Origin) -> Iterator[Annotation]:
    elements = root.findall("Annotations/Annotation")
    groups = [element.get("PartOfGroup", "").strip() for element in elements]
    is_camelyon16 = set(groups) - {"None"} <= _CAMELYON16_GROUPS
    for element, group in zip(elements, groups, strict=True):
        if element.get("Type", "Polygon").lower() not in _ASAP_AREA_TYPES:
            continue
        name = element.get("Name", "").strip()
        vertices = sorted(
            element.iter("Coordinate"), key=lambda vertex: int(vertex.get("Order", 0))
        )
        ring = _parse_vertices(vertices, name)
        is_negative = normalize_name(group) == "exclusion" or (is_camelyon16 and group == "_2")
        label = "" if is_negative or group == "None" else group
        if len(ring) >= 3:
            yield Annotation([[ring]], name, label, "", origin, is_negative)


def _parse_imagescope(root: Element, origin: Origin | None) -> Iterator[Annotation]:
    """The class is the layer's name or, in an unnamed layer, the region's text."""
    for layer in root.findall("Annotation"):
        layer_name = layer.get("Name", "").strip()
        for region in layer.findall("Regions/Region"):
            shape = region.get("Type", _IMAGESCOPE_POLYGON)
            if shape not in (_IMAGESCOPE_POLYGON, _IMAGESCOPE_RECTANGLE, _IMAGESCOPE_ELLIPSE):
                continue
            ring = _parse_vertices(list(region.iter("Vertex")), region.get("Id", ""))
            if len(ring) == 2 and shape != _IMAGESCOPE_POLYGON:
                ring = _expand_corners(ring, is_ellipse=shape == _IMAGESCOPE_ELLIPSE)
            text = region.get("Text", "").strip()
            is_negative = region.get("NegativeROA") == "1"
            label = layer_name or ("" if is_negative else text)
            if len(ring) >= 3:
                yield Annotation([[ring]], text, label, "", origin, is_negative)


def _parse_vertices(vertices: list[Element], name: str) -> Ring:
    def parse_coordinate(text: str) -> float:
        try:
            value = float(text.replace(",", "."))  # both tools write the locale's decimal mark
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise ValueError(f"annotation {name!r} has the coordinate {text!r}; expected a number")
        return round(value, 1)

    return [[parse_coordinate(vertex.get(axis, "")) for axis in "XY"] for vertex in vertices]


def _expand_corners(corners: Ring, is_ellipse: bool) -> Ring:
    """The rectangle between two opposite corners, or the ellipse inside it."""
    (left, top), (right, bottom) = corners
    if not is_ellipse:
        return [[left, top], [right, top], [right, bottom], [left, bottom]]
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTEX_COUNT, endpoint=False)
    fractions = (1 + np.column_stack([np.cos(angles), np.sin(angles)])) / 2
    ring: Ring = ((left, top) + fractions * (right - left, bottom - top)).round(1).tolist()
    return ring
