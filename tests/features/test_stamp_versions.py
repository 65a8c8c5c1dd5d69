"""Feature files of several versions of STAMP are compared by what their attributes mean."""

import h5py
import numpy as np
import pytest

from histodap import HistodapError
from histodap.features.feature_files import read_feature_file
from histodap.features.store import FeatureStore
from histodap.spec.dataset import Tiling
from support import capsules, images
from support.capsules import QUICK, table_source

CURRENT = {"extractor": "ctranspath", "unit": "um", "tile_size_um": 256.0}
BEFORE_2_1 = {"extractor": "ctranspath-0a1b2c3d", "unit": "um", "tile_size": 256.0}
OLDEST = {"extractor": "ctranspath"}


def import_files(directory, attribute_sets):
    rng = np.random.default_rng(0)
    rows = []
    for index in range(12):
        attributes = attribute_sets[index % len(attribute_sets)]
        stride = 256 if "unit" in attributes else 224
        with h5py.File(directory / f"{index}.h5", "w") as file:
            file["feats"] = rng.normal(size=(3, 4))
            file["coords"] = np.array([[0, 0], [1, 0], [3, 2]]) * stride
            file.attrs.update(attributes)
        rows.append((f"{index}.h5", "ab"[index % 2], f"P{index}"))
    dataset = table_source(images.write_table(directory / "t.csv", rows))
    capsule = capsules.make(directory / "c", {"d": dataset}, {"main": QUICK | {"dataset": "d"}})
    capsules.build(capsule, until="features")
    return FeatureStore(next(capsule.features("d").iterdir()))


def test_versions_with_the_same_settings_are_accepted(tmp_path):
    store = import_files(tmp_path, [CURRENT, BEFORE_2_1, OLDEST])
    assert store.index.file.nunique() == 12
    for index in range(3):
        file = read_feature_file(tmp_path / f"{index}.h5", Tiling(), "tile", mpp=0.5)
        assert file.corners.tolist() == [[0, 0], [512, 0], [1536, 1024]]


@pytest.mark.parametrize(
    ("common", "rare", "message"),
    [
        (BEFORE_2_1, BEFORE_2_1 | {"tile_size": 112.0}, "tile_size_um is 112, against 256"),
        (CURRENT, BEFORE_2_1 | {"tile_size": 112.0}, "tile_size_um is 112, against 256"),
        (OLDEST, CURRENT | {"tile_size_um": 112.0}, "tile_size_um is 112, against 256"),
        (BEFORE_2_1, BEFORE_2_1 | {"extractor": "uni-0a1b2c3d"}, "encoder is uni-0a1b2c3d"),
    ],
)
def test_different_settings_are_refused(tmp_path, common, rare, message):
    with pytest.raises(HistodapError, match=message):
        import_files(tmp_path, [common, common, rare])
