"""Finds and reads each slide's file of annotations."""

from pathlib import Path

from histodap.datasets.annotations import Annotation
from histodap.datasets.geojson_annotations import parse_geojson
from histodap.datasets.ids import companions
from histodap.datasets.xml_annotations import parse_xml
from histodap.errors import HistodapError
from histodap.storage.files import display_path

MAX_BYTES = 200_000_000


def find_annotation_files(directory: Path) -> dict[str, Path]:
    """By slide key. GeoJSON takes precedence, since it may be an edited conversion of the XML."""
    return companions(directory, "xml") | companions(directory, "geojson|json")


def read_annotations(path: Path) -> list[Annotation]:
    parse = parse_xml if path.suffix.lower() == ".xml" else parse_geojson
    try:
        if path.stat().st_size > MAX_BYTES:
            raise HistodapError(f"larger than the limit of {MAX_BYTES:,} bytes")
        return parse(path.read_bytes())
    except HistodapError as error:
        raise HistodapError(f"{display_path(path)}: {error}") from None
