from collections import namedtuple

import pandas as pd
import pytest

from histodap import HistodapError
from histodap.datasets import gtex_index
from histodap.datasets.build import make_manifest
from histodap.datasets.sources import DataSource
from histodap.spec.dataset import Dataset, GtexSource
from histodap.spec.library import Library
from histodap.storage.capsule import Capsule
from histodap.tiles.shard import Tiler
from support import dicom, images
from support.capsules import ROOT


@pytest.fixture(scope="module")
def served():
    return dicom.idc_files(
        ["Spleen", "Cerebral cortex"],
        3,
        lambda tissue, donor: images.texture(720, 720, seed=[tissue, donor]),
    )


@pytest.fixture
def origin(tmp_path, server, served):
    server.files = dict(served)

    def origin(mpp=0.5, slides=2):
        source = {
            "kind": "gtex",
            "tissues": ["spleen ", "Brain - Cortex"],
            "slides_per_tissue": slides,
        }
        source |= {"index_url": server.url, "files_url": server.url}
        return DataSource(
            Capsule(tmp_path), "g", Dataset(source=source, tiles={"mpp": mpp, "size": 64}), None
        )

    return origin


def slides_asked(server):
    return [name for name, _ in server.requests if name.endswith(".dcm")]


def test_only_needed_levels_are_fetched_once_through_faults(origin, server):
    for at, name in enumerate(server.files):
        server.faults[name] = [["cut"], [503, "html"], []][at % 3]
    _, announced = origin().preview()
    root, manifest = make_manifest(origin())
    fetched = set(slides_asked(server))
    assert len(manifest.files) == 4 and len(fetched) == 8
    assert announced == sum(len(server.files[name]) for name in fetched)
    assert all(
        (root.parent / "files" / name).read_bytes() == server.files[name] for name in fetched
    )

    server.requests.clear()
    _, larger = make_manifest(origin(slides=3))
    assert set(manifest.files.slide) < set(larger.files.slide)
    assert len(set(slides_asked(server))) == 4 and not fetched & set(slides_asked(server))
    assert sum(not path.is_symlink() for path in root.parent.rglob("*.dcm")) == 12


def test_coordinates_are_of_level_0_even_when_it_is_not_fetched(origin, server):
    source = origin(mpp=2)
    root, manifest = make_manifest(source)
    assert len(slides_asked(server)) == 4
    tiles = []
    facts = Tiler("slides", source.dataset.tiles).tiles(manifest.to_read(root)[0], tiles.append)
    assert {tile.extent for tile in tiles} == {256} and len(tiles) == 4
    assert facts["scanned_mpp"] == dicom.MPP


def test_a_rebuild_gets_the_pinned_bytes_or_says_which_changed(origin, server):
    root, manifest = make_manifest(origin())
    name = slides_asked(server)[0]
    (root.parent / "files" / name).write_bytes(b"damaged here")
    assert make_manifest(origin())[1].files.equals(manifest.files)
    (root.parent / "files" / name).unlink()
    server.files[name] = server.files[name][:-40] + bytes(40)
    with pytest.raises(HistodapError, match=f"(?s)not the ones pinned.*{name}"):
        make_manifest(origin())


def test_free_space_is_checked_before_any_slide(origin, server, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    with pytest.raises(HistodapError, match="The GTEx download needs"):
        make_manifest(origin())
    assert not slides_asked(server)


@pytest.fixture(scope="module")
def real_listing(real_data):
    """The portal's real slides, under the names and the id endings that IDC gives them."""
    portal = pd.read_csv(real_data / "gtex/GTExPortal.csv")
    names = (
        pd.read_csv(real_data / "gtex/tissue_name_map.csv")
        .set_index("portal_tissue")
        .idc_code_meaning
    )
    ids = portal["Tissue Sample ID"]
    swapped = ids.str.replace("26$", "25", regex=True)
    slide = ids.where(swapped.isin(ids) | (portal.index % 2 == 0), swapped)
    tissue = portal.Tissue.str.strip()
    return pd.DataFrame(
        {
            "slide": slide,
            "portal_id": ids,
            "portal": tissue,
            "tissue": tissue.map(names),
            "donor": portal["Subject ID"],
            "series": ids,
        }
    )


def test_selection_on_the_real_listing(real_listing):
    library, drawn = Library(Capsule(ROOT)), {}
    for count in (5, 10, 20, 30):
        source = library.dataset(f"hint{count}").source
        chosen = drawn[count] = gtex_index.choose_slides(real_listing, source)
        assert (chosen.label == chosen.portal).all()
        assert chosen.label.value_counts().tolist() == [source.slides_per_tissue] * count
        assert gtex_index.choose_slides(real_listing[::-1], source).equals(chosen)
        assert (
            not gtex_index.choose_slides(real_listing, source.model_copy(update={"seed": 1}))
            .slide.isin(chosen.slide)
            .all()
        )
    assert set(drawn[5].slide) < set(drawn[10].slide)

    everything = {
        "kind": "gtex",
        "tissues": real_listing.portal.unique().tolist(),
        "slides_per_tissue": 2000,
    }
    by_id = gtex_index.choose_slides(
        real_listing, GtexSource(**everything, slides=real_listing.portal_id.tolist())
    )
    assert len(by_id) == 25_713 and (by_id.label == by_id.portal).all()
    with pytest.raises(HistodapError, match=r"no GTEx tissue 'Splen'; it has: .*Spleen"):
        gtex_index.choose_slides(real_listing, GtexSource(kind="gtex", tissues=["Splen"]))


def test_real_series_give_their_donors_and_frozen_sections_are_left_out(tmp_path, real_data):
    series = pd.read_parquet(real_data / "gtex/idc_gtex_series.parquet")
    rows = [
        {
            "SeriesInstanceUID": uid,
            "ContainerIdentifier": uid,
            "primaryAnatomicStructure_CodeMeaning": "Spleen",
        }
        for uid in series.SeriesInstanceUID
    ]
    (tmp_path / "sm_index.parquet").write_bytes(dicom.index_table("sm_index", rows))
    slides = gtex_index.read_slides(tmp_path)
    assert len(slides) == 25_503 - 152
    assert (slides.slide.map(series.set_index("SeriesInstanceUID").PatientID) == slides.donor).all()
