import io

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from histodap import HistodapError
from histodap.features.store import FeatureStore
from histodap.tiles.images import decode
from histodap.tiles.store import TileSet
from support import capsules, images
from support.capsules import QUICK, table_source

pytestmark = pytest.mark.usefixtures("empty_figures")


def capsule_for(folder, dataset, **experiment):
    return capsules.make(
        folder / "c", {"main": dataset}, {"main": QUICK | {"dataset": "main"} | experiment}
    )


def test_every_bad_slide_is_named_and_skipping_is_listed_in_the_report(tmp_path, tiny_encoder):
    table = images.slide_table(tmp_path, 13)
    (tmp_path / "s0.tiff").unlink()
    (tmp_path / "s1.tiff").write_bytes((tmp_path / "s1.tiff").read_bytes()[:300])
    images.write_slide(tmp_path / "s2.tiff", images.glass(256, 256))
    (tmp_path / "s3.tiff").write_text("<html>")
    images.write_slide(tmp_path / "s4.tiff", images.texture(256, 256), None)
    dataset = table_source(table, tiles={"size": 128})
    capsule = capsule_for(tmp_path, dataset, encoder=tiny_encoder)
    expected = "(?s)5 of 13.*s0.tiff: no such.*s1.tiff: .*s2.tiff: blank.*"
    expected += "s3.tiff: not a slide.*s4.tiff: .*µm/px"
    with pytest.raises(HistodapError, match=expected):
        capsules.build(capsule)
    assert not list(capsule.tiles("main").rglob("*.parquet"))
    status, message = capsules.cli(capsule, "check")
    assert status == 1 and "5 of 13" in message

    capsules.write_spec(capsule, "datasets", "main", dataset | {"skip_unusable": True})
    capsules.build(capsule)
    page = (capsule.report("main") / "report.html").read_text()
    assert "Left out: blank" in page and ".tiff" not in page
    public_dataset = dataset | {"skip_unusable": True, "identifiers": "public"}
    capsules.write_spec(capsule, "datasets", "main", public_dataset)
    page = (capsules.build(capsule).report("main") / "report.html").read_text()
    assert "5 listed files were left out" in page and all(f"s{at}.tiff" in page for at in range(5))
    summary = pd.read_csv(capsule.tiles("main") / "cohort.csv")
    assert (len(summary), summary.tiles.sum(), summary.problem.count()) == (13, 32, 5)
    assert len(list((capsule.tiles("main") / "masks").glob("*.jpg"))) == 8
    assert capsules.cli(capsule, "verify")[0] == 0


def test_the_paper_protocol_takes_the_largest_piece_beside_the_default(tmp_path, tiny_encoder):
    table = images.slide_table(tmp_path)
    pixels = images.glass(400, 800)
    pixels[:, :400], pixels[100:300, 600:] = images.texture(400, 400), images.texture(200, 200)
    images.write_slide(tmp_path / "s0.tiff", pixels)
    both = {
        "a": QUICK | {"dataset": "main", "unit": "tile", "encoder": tiny_encoder},
        "b": {"extends": "a", "protocol": "paper"},
    }
    capsule = capsules.make(tmp_path / "c", {"main": table_source(table, tiles={"size": 64})}, both)
    capsules.build(capsule, until="tiles")
    capsules.run_stage(capsule, "tiles-main-largest")
    assert TileSet(capsule.tiles("main")).index().x.max() > 580
    assert TileSet(capsule.tiles("main-largest")).index().x.max() < 400


@pytest.mark.parametrize("unit", ["tile", "donor"])
def test_a_slide_under_two_names_fails_the_duplicate_check(tmp_path, tiny_encoder, unit):
    table = images.slide_table(tmp_path)
    for name in ("s0", "s2", "s4"):
        images.write_slide(tmp_path / f"{name}.tiff", images.texture(700, 600))
    dataset = table_source(table, tiles={"size": 96, "per_slide": 2})
    capsule = capsules.build(
        capsule_for(tmp_path, dataset, encoder=tiny_encoder, controls=False, unit=unit)
    )
    assert "duplicates,fail" in (capsule.report("main") / "tables/checks.csv").read_text()
    assert ("Copies" in (capsule.report("main") / "gallery.html").read_text()) == (unit == "tile")


def test_any_pixel_mode_is_read_as_a_viewer_shows_it():
    grey = np.arange(256, dtype=np.uint8).reshape(16, 16)
    clear = np.dstack([grey] * 3 + [np.where(grey < 128, 0, 255).astype(np.uint8)])
    cases = [
        (Image.fromarray(grey).convert(mode), grey) for mode in ("L", "RGB", "RGBA", "P", "LA")
    ]
    cases += [
        (Image.fromarray(grey.astype(np.uint16) * 257), grey),
        (Image.fromarray(clear), np.where(grey < 128, 255, grey)),
    ]
    for image, expected in cases:
        image.save(saved := io.BytesIO(), "PNG")
        assert np.array_equal(decode(saved), np.dstack([expected] * 3)), image.mode


def test_an_oversized_image_is_refused_before_it_is_decoded(monkeypatch):
    Image.new("1", (9000, 9000)).save(saved := io.BytesIO(), "PNG")
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", lambda _: pytest.fail("decoded"))
    with pytest.raises(OSError, match="at most 8192 px"):
        decode(saved)


def test_class_folders_pass_through_and_export_again(tmp_path, tiny_encoder):
    originals = {}
    for at in range(12):
        path = tmp_path / "set" / ("=1+1", "b c")[at % 2] / f"{at}.{('png', 'TIF', 'bmp')[at % 3]}"
        path.parent.mkdir(parents=True, exist_ok=True)
        originals[path.name] = images.texture(40 + at, 64, seed=at)
        Image.fromarray(originals[path.name]).save(path)
        (path.parent / f"._{path.name}").write_bytes(b"litter")
    (tmp_path / "set/.DS_Store").write_bytes(b"litter")
    capsule = capsule_for(
        tmp_path,
        {"source": {"kind": "folders", "path": "../set"}},
        split="tile",
        encoder=tiny_encoder,
    )
    capsules.build(capsule, until="tiles")
    assert capsules.cli(capsule, "export-tiles", "main", tmp_path / "out")[0] == 0
    exported = {
        path.stem: np.asarray(Image.open(path)) for path in (tmp_path / "out").glob("*/*.png")
    }
    assert exported.keys() == originals.keys()
    assert all(np.array_equal(exported[name], pixels) for name, pixels in originals.items())
    assert set(pd.read_csv(tmp_path / "out/tiles.csv").label) == {"'=1+1", "b c"}
    assert "already exists" in capsules.cli(capsule, "export-tiles", "main", tmp_path / "out")[1]


@pytest.mark.parametrize("pool", ["tile", "slide"])
def test_feature_files_of_three_tools(tmp_path, pool):
    rng, rows, stored = np.random.default_rng(0), [], {}
    kinds = [
        ("trident", "f8", (5, 8)),
        ("clam", "f4", (5, 8)),
        ("stamp", "f2", (5, 8)),
        ("trident", "f4", (8,)),
    ]
    for at, (tool, dtype, shape) in enumerate(kinds * 2):
        stored[f"{at}.h5"] = rng.normal(size=shape).astype(dtype)
        rows.append(
            (
                images.write_features(tmp_path / f"{at}.h5", stored[f"{at}.h5"], tool).name,
                at % 2,
                at,
            )
        )
    capsule = capsule_for(
        tmp_path, table_source(images.write_table(tmp_path / "t.csv", rows), pool=pool)
    )
    capsules.build(capsule, until="features")
    store = FeatureStore(next(capsule.features("main").iterdir()))
    index, found = store.index, store.rows()[None]
    expected = [np.atleast_2d(values).astype(float) for values in stored.values()]
    assert np.allclose(
        found[0],
        np.vstack([e.mean(axis=0) for e in expected] if pool == "slide" else expected),
        atol=1e-6,
    )
    assert index.x.count() == (0 if pool == "slide" else 20)


def test_bad_feature_files_are_refused_by_name(tmp_path):
    table = images.feature_table(tmp_path, 12)
    images.write_features(tmp_path / "f0.h5", np.empty((0, 30)))
    images.write_features(tmp_path / "f1.h5", np.array([[0.0] * 30, [np.nan] * 30]))
    images.write_features(tmp_path / "f2.h5", np.ones((3, 31)))
    (tmp_path / "f3.h5").write_text("text")
    with h5py.File(tmp_path / "f4.h5", "r+") as file:
        file["features"].attrs["encoder"] = "other"
    expected = "(?s)f0.h5: empty.*f1.h5: row 1 has NaN.*f2.h5: its width is 31.*"
    expected += "f3.h5: not a readable.*f4.h5: its encoder"
    with pytest.raises(HistodapError, match=expected):
        capsules.build(capsule_for(tmp_path, table_source(table)))
