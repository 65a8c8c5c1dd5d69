"""A model meets at test time what it met in training, and other patients than it met there."""

import io
import re
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest

from histodap import HistodapError
from support import capsules, images
from support.capsules import QUICK, cli, table_source

pytestmark = pytest.mark.usefixtures("empty_figures")

PLAIN = QUICK | {"dataset": "ours", "external": "theirs", "controls": False}


def hospital(folder, donors, seed, patients_seed=None, rows=3):
    """Files s0.h5, s1.h5 and so on, whose features know the label and the patient."""
    rng, table = np.random.default_rng(seed), []
    for at, donor in enumerate(donors):
        own = np.random.default_rng([patients_seed or seed, at]).normal(size=32) + at % 2
        images.write_features(folder / f"s{at}.h5", own + 0.3 * rng.normal(size=(rows, 32)))
        table.append((f"s{at}.h5", "ab"[at % 2], donor))
    return table_source(images.write_table(folder / "t.csv", table))


def built(folder, ours, theirs, **experiment):
    datasets = {"ours": ours, "theirs": theirs}
    return capsules.build(capsules.make(folder / "c", datasets, {"main": PLAIN | experiment}))


def failed(capsule):
    checks = pd.read_csv(capsule.report("main") / "tables/checks.csv")
    return set(checks.name[checks.verdict == "fail"])


@pytest.mark.parametrize(
    ("donors", "options", "expected"),
    [
        pytest.param(range(1, 9), {}, set(), id="each counts its own"),
        pytest.param([*range(501, 508), 3], {}, {"shared_donors"}, id="one of ours"),
        pytest.param(range(15, 23), {}, {"shared_donors"}, id="one register"),
        pytest.param(range(1, 9), {"patients_seed": 1}, {"namesakes_theirs"}, id="the same people"),
    ],
)
def test_equal_ids_are_one_patient_unless_they_only_coincide(tmp_path, donors, options, expected):
    ours = hospital(tmp_path / "a", range(1, 21), 1)
    capsule = built(tmp_path, ours, hospital(tmp_path / "b", donors, 2, **options))
    assert failed(capsule) == expected
    assert cli(capsule, "verify")[0] == 0


def test_a_shared_file_or_the_spec_settles_that_ids_are_the_same(tmp_path):
    ours, theirs = hospital(tmp_path / "a", range(12), 1), hospital(tmp_path / "b", range(6), 2)
    stated = built(tmp_path / "1", ours, theirs, external={"dataset": "theirs", "same_ids": True})
    assert failed(stated) == {"shared_donors", "shared_slides"}
    shutil.copy(tmp_path / "a/s0.h5", tmp_path / "b/s0.h5")
    assert failed(built(tmp_path / "2", ours, theirs)) >= {"shared_donors", "duplicates"}


def test_an_adapter_that_has_seen_the_donors_is_refused_under_any_name(tmp_path):
    ours = hospital(tmp_path / "a", range(12), 1)
    source = QUICK | {"dataset": "ours", "adapter": "per-fold"}
    leaky = QUICK | {"dataset": "alias", "encoder": {"adapter_from": "source"}}
    datasets = {"ours": ours, "alias": {"extends": "ours"}}
    capsule = capsules.make(tmp_path / "c", datasets, {"source": source, "leaky": leaky})
    with pytest.raises(HistodapError, match="has seen the labels of donors in 'alias'"):
        capsules.build(capsule, until="download")


def test_an_external_set_is_pooled_as_the_training_set_is(tmp_path):
    ours = hospital(tmp_path / "a", range(12), 1) | {"pool": "slide"}
    capsule = built(tmp_path, ours, hospital(tmp_path / "b", range(501, 507), 2))
    cohort = pd.read_csv(capsule.report("main") / "tables/cohort.csv")
    assert cohort.tiles.tolist() == cohort.slides.tolist() == [6, 6, 3, 3]


def slides(folder, **tiles):
    table = images.slide_table(folder, 6)
    table.write_text(re.sub(r",d(?=\d)", f",{folder.name}-patient-", table.read_text()))
    return table_source(table, tiles={"size": 64, "per_slide": 4} | tiles)


def predictions(capsule, *arguments):
    status, output = cli(capsule, "predict", "main", *arguments)
    assert status == 0, output
    return pd.read_csv(io.StringIO(output))


def test_slides_are_pooled_in_training_testing_and_predict(tmp_path, tiny_encoder):
    ours, theirs = slides(tmp_path / "a") | {"pool": "slide"}, slides(tmp_path / "b", seed=1)
    capsule = built(tmp_path, ours, theirs, encoder=tiny_encoder)
    assert set(pd.read_csv(capsule.report("main") / "tables/cohort.csv").tiles) == {12}
    assert len(predictions(capsule, "../a/s0.tiff", "../a/s1.tiff")) == 2
    assert cli(capsule, "verify")[0] == 0


def test_slides_cut_at_another_scale_are_refused_before_tiling(tmp_path, tiny_encoder):
    ours, theirs = slides(tmp_path / "a"), slides(tmp_path / "b", mpp=1)
    with pytest.raises(HistodapError, match=r"'ours' are 32 µm .* 'theirs' are 64 µm"):
        built(tmp_path, ours, theirs, encoder=tiny_encoder)
    assert not (tmp_path / "c/data/tiles").exists()


def test_predict_cuts_slides_like_ready_made_tiles_or_not_at_all(tmp_path, tiny_encoder):
    dataset = table_source(images.tile_table(tmp_path, 8, 1))
    images.write_slide(tmp_path / "new.tiff", images.texture(512, 512))
    experiment = QUICK | {"dataset": "main", "encoder": tiny_encoder, "controls": False}
    capsule = capsules.build(capsules.make(tmp_path / "c", {"main": dataset}, {"main": experiment}))
    status, message = cli(capsule, "predict", "main", "../new.tiff")
    assert status == 1 and "state `tile_mpp`" in message
    capsules.write_spec(capsule, "datasets", "main", dataset | {"tile_mpp": 1.0})
    assert set(np.diff(np.unique(predictions(capsules.build(capsule), "../new.tiff").x))) == {128}
    status, message = cli(capsule, "predict", "main", "../t0-0.png", "--mpp", 0.25)
    assert status == 1 and "it is 16 µm" in message


@pytest.mark.parametrize(
    ("holder", "key", "values"),
    [
        ("coords", "target_magnification", (20, 5)),
        ("/", "tile_size_um", (256.0, 112.0)),
        ("features", "encoder", ("uni", "virchow")),
    ],
)
def test_features_made_differently_are_refused_everywhere(tmp_path, holder, key, values):
    def mark(paths, value):
        for path in paths:
            with h5py.File(path, "r+") as file:
                file[holder].attrs[key] = value

    ours, theirs = hospital(tmp_path / "a", range(8), 1), hospital(tmp_path / "b", "WXYZ", 2)
    mark(tmp_path.glob("?/*.h5"), values[0])
    capsule = built(tmp_path, ours, theirs)
    mark([tmp_path / "b/s0.h5"], values[1])
    status, message = cli(capsule, "predict", "main", "../b/s0.h5")
    assert status == 1 and f"s0.h5: its {key} is" in message
    assert f"s0.h5: its {key} is" in cli(capsule, "check")[1]
    mark(tmp_path.glob("b/*.h5"), values[1])
    with pytest.raises(HistodapError, match=f"in 'theirs', its {key} is"):
        capsules.build(capsule)


def test_predict_refuses_a_model_that_is_not_the_reports(tmp_path):
    ours, theirs = hospital(tmp_path / "a", range(8), 1), hospital(tmp_path / "b", "WXYZ", 2)
    capsule = built(tmp_path, ours, theirs)
    shutil.copytree(capsule.reports, tmp_path / "committed")
    capsules.write_spec(capsule, "experiments", "main", PLAIN | {"svm": {"C": 0.001}})
    assert len(predictions(capsules.build(capsule), "../b/s0.h5")) == 1
    shutil.copytree(tmp_path / "committed", capsule.reports, dirs_exist_ok=True)
    assert "not the one that the report describes" in cli(capsule, "predict", "main", "../b")[1]
