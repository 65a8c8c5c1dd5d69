"""Ignored regions, coordinate origins and the XML formats of annotations."""

import pytest

from histodap import HistodapError
from histodap.datasets import annotation_files, xml_annotations
from support import images
from support.tile_sets import build_tiles, create_rectangle, tile_slide, write_geojson

TUMOUR = (0, 0, 384, 384)
INNER = (128, 128, 256, 256)


@pytest.fixture
def slide(tmp_path):
    return images.write_slide(tmp_path / "s.tiff", images.texture(384, 512))


@pytest.fixture
def sparse_slide(tmp_path):
    return images.write_sparse_slide(tmp_path / "s.tiff", images.texture(512, 640), (256, 128))


@pytest.fixture
def regions(tmp_path):
    (tmp_path / "regions").mkdir()
    return tmp_path / "regions"


def get_corners(tile_set):
    return set(tile_set.index()[["x", "y"]].itertuples(index=False, name=None))


def tile_regions(slide, regions, *classes):
    return get_corners(tile_slide(slide, {"regions": str(regions), "region_classes": classes}))


def list_corners(box):
    left, top, right, bottom = box
    return {(x, y) for x in range(left, right, 64) for y in range(top, bottom, 64)}


def format_vertices(tag, box):
    left, top, right, bottom = box
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    return "".join(f'<{tag} Order="{i}" X="{x},0" Y="{y}"/>' for i, (x, y) in enumerate(corners))


def format_asap(*annotations):
    elements = "".join(
        f'<Annotation Name="A" Type="Polygon" PartOfGroup="{group}"><Coordinates>'
        f"{format_vertices('Coordinate', box)}</Coordinates></Annotation>"
        for group, box in annotations
    )
    dot = '<Annotation Type="Dot" PartOfGroup="None"><Coordinate X="1" Y="1"/></Annotation>'
    return f"<ASAP_Annotations><Annotations>{elements}{dot}</Annotations></ASAP_Annotations>"


def format_imagescope(*regions):
    elements = "".join(
        f"<Region {attributes}><Vertices>{vertices}</Vertices></Region>"
        for attributes, vertices in regions
    )
    layer = f'<Annotation Name="Tumor"><Regions>{elements}</Regions></Annotation>'
    return f"<Annotations>{layer}</Annotations>"


@pytest.mark.parametrize(
    ("inner_class", "classes"), [("Ignore*", ()), ("Ignore*", ["Tumor"]), ("Necrosis", ["Tumor"])]
)
@pytest.mark.parametrize("inner", [INNER, (191, 191, 193, 193)])
def test_no_tile_overlaps_an_ignored_region(slide, regions, inner_class, classes, inner):
    features = [create_rectangle(TUMOUR, "Tumor"), create_rectangle(inner, inner_class)]
    write_geojson(regions / "s.geojson", *features)
    assert tile_regions(slide, regions, *classes) == list_corners(TUMOUR) - list_corners(INNER)


def test_a_hole_in_an_ignored_region_is_cut(slide, regions):
    frame = create_rectangle((-10, -10, 500, 500), "Ignore*")
    frame["geometry"]["coordinates"] += create_rectangle((120, 120, 264, 264))["geometry"][
        "coordinates"
    ]
    write_geojson(regions / "s.geojson", create_rectangle(TUMOUR, "Tumor"), frame)
    corners = tile_regions(slide, regions)
    assert len(corners) == 4 and all(120 <= value <= 200 for corner in corners for value in corner)


def test_an_ignored_class_is_never_a_label(slide, regions):
    boxes = {"Tumor": TUMOUR, "Ignore*": INNER, "Region*": (0, 0, 512, 384)}
    write_geojson(regions / "s.geojson", *(create_rectangle(boxes[name], name) for name in boxes))
    tile_set = build_tiles(
        slide.parent, "path,donor", [("s.tiff", "d0")], {"regions": str(regions)}
    )
    assert tile_set.index().label.tolist() == ["Tumor"] * 32


def test_qupaths_region_class_can_outline_a_labelled_slide(slide, regions):
    write_geojson(regions / "s.geojson", create_rectangle(INNER, "Region*"))
    assert tile_regions(slide, regions) == list_corners(INNER)


ABSOLUTE = (320, 192, 448, 320)
RELATIVE = (64, 64, 192, 192)


@pytest.mark.parametrize(
    ("feature", "members"),
    [
        (create_rectangle(RELATIVE, objectType="annotation"), {}),
        (create_rectangle(RELATIVE) | {"id": "PathAnnotationObject"}, {}),
        (create_rectangle(ABSOLUTE, tissue_id=0), {}),
        (create_rectangle(ABSOLUTE), {"origin": "slide"}),
        (create_rectangle(RELATIVE), {"origin": "bounds"}),
    ],
)
def test_geojson_is_read_in_the_origin_of_its_tool(sparse_slide, regions, feature, members):
    write_geojson(regions / "s.geojson", feature, **members)
    assert tile_regions(sparse_slide, regions) == list_corners(ABSOLUTE)


def test_boxes_and_asap_count_from_the_corner_of_the_slide(sparse_slide, regions):
    row = ("s.tiff", "a", "d0", 320, 192, 128, 128)
    boxes = build_tiles(sparse_slide.parent, "path,label,donor,x,y,width,height", [row])
    assert get_corners(boxes) == list_corners(ABSOLUTE)
    (regions / "s.xml").write_text(format_asap(("Tumor", ABSOLUTE)))
    assert tile_regions(sparse_slide, regions) == list_corners(ABSOLUTE)


def test_an_unknown_origin_is_refused_on_a_slide_with_an_offset(sparse_slide, regions):
    write_geojson(regions / "s.geojson", create_rectangle(ABSOLUTE, "Tumor"))
    with pytest.raises(HistodapError, match=r"s.geojson.*start at \(256, 128\).*`origin`"):
        tile_regions(sparse_slide, regions)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "classes"),
    [
        (format_asap(("Tumor", TUMOUR), ("Exclusion", INNER)), ()),
        (
            format_asap(("_0", (0, 0, 384, 192)), ("_1", (0, 192, 384, 384)), ("_2", INNER)),
            ["_0", "_1"],
        ),
        (format_asap(("metastases", TUMOUR), ("normal", INNER)), ["metastases"]),
        (
            format_imagescope(
                ('Type="1"', '<Vertex X="0" Y="0"/><Vertex X="384" Y="384"/>'),
                ('Type="0" NegativeROA="1"', format_vertices("Vertex", INNER)),
                ('Type="4"', '<Vertex X="0" Y="0"/><Vertex X="512" Y="384"/>'),
            ),
            ["Tumor"],
        ),
    ],
    ids=["exclusion", "camelyon16", "camelyon17", "imagescope"],
)
def test_xml_annotations_are_read(slide, regions, text, classes, encoding):
    (regions / "s.xml").write_text(text, encoding)
    assert tile_regions(slide, regions, *classes) == list_corners(TUMOUR) - list_corners(INNER)


def test_an_imagescope_ellipse_is_given_by_two_corners(slide, regions):
    ellipse = ('Type="2"', '<Vertex X="0" Y="0"/><Vertex X="384" Y="384"/>')
    (regions / "s.xml").write_text(format_imagescope(ellipse))
    corners = tile_regions(slide, regions)
    assert len(corners) >= 16
    assert all(abs(x + 32 - 192 + 1j * (y + 32 - 192)) < 192 - 28 for x, y in corners)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('<!DOCTYPE a [<!ENTITY e "x">]><Annotations Name="&e;"/>', "line 1: a DOCTYPE"),
        ("<a>" * 40, "limit of 32 levels"),
        (f"<Annotations>{'<a/>' * 101}</Annotations>", "limit of 100 elements"),
        (" " * 1001, "limit of 1,000 bytes"),
        ("<Annotations>\n<Annotation>", "no element found: line 2"),
        ("<svg/>", "root element is <svg>"),
        (format_asap(("Tumor", ("nan", 0, 9, 9))), "annotation 'A' has the coordinate 'nan,0'"),
    ],
    ids=["entity", "depth", "elements", "size", "truncated", "format", "coordinate"],
)
def test_invalid_xml_is_refused_by_name(slide, regions, monkeypatch, text, expected):
    monkeypatch.setattr(annotation_files, "MAX_BYTES", 1000)
    monkeypatch.setattr(xml_annotations, "MAX_ELEMENTS", 100)
    (regions / "s.xml").write_text(text)
    with pytest.raises(HistodapError, match=f"s.xml: .*{expected}"):
        tile_regions(slide, regions)
