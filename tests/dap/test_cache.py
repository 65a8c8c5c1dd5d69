"""An analysis fits only the folds and heads that it has not finished before."""

import shutil

import pytest

from histodap.heads.logistic import Logistic
from histodap.heads.svm import LinearSvm
from histodap.storage import versions
from support import capsules, images
from support.capsules import QUICK, table_source

pytestmark = pytest.mark.usefixtures("empty_figures")

SPEC = QUICK | {"dataset": "main", "repeats": 3, "controls": False, "unit": "tile"}


@pytest.fixture
def fits(monkeypatch):
    """The heads that were fitted. With a `None` put first, the fifth fit is interrupted."""
    made = []
    for head in (LinearSvm, Logistic):

        def fit(self, *arguments, original=head.fit):
            made.append(type(self))
            if None in made and len(made) > 5:
                raise KeyboardInterrupt
            return original(self, *arguments)

        monkeypatch.setattr(head, "fit", fit)
    monkeypatch.setenv("HISTODAP_WORKERS", "1")
    return made


@pytest.fixture
def capsule(tmp_path):
    dataset = table_source(images.feature_table(tmp_path, 12))
    return capsules.make(tmp_path / "c", {"main": dataset}, {"main": SPEC})


def uncached_results(capsule):
    shutil.rmtree(capsule.scratch / "folds")
    return capsules.results(capsules.build(capsule))


def test_an_interrupted_analysis_resumes(capsule, fits):
    fits.append(None)
    with pytest.raises(KeyboardInterrupt):
        capsules.build(capsule)
    fits.clear()
    resumed = capsules.results(capsules.build(capsule))
    assert len(fits) == 9 + 1 - 4
    assert resumed.equals(uncached_results(capsule))


def test_adding_a_head_fits_only_that_head(capsule, fits):
    capsules.build(capsule)
    fits.clear()
    capsules.write_spec(capsule, "experiments", "main", SPEC | {"heads": ["svm", "logistic"]})
    extended = capsules.results(capsules.build(capsule))
    assert fits == [Logistic] * 10
    assert extended.equals(uncached_results(capsule))


@pytest.mark.parametrize("change", ["settings", "features", "package", "library", "damage"])
def test_what_no_longer_holds_is_fitted_again(capsule, fits, change, monkeypatch):
    capsules.build(capsule)
    fits.clear()
    if change == "settings":
        capsules.write_spec(capsule, "experiments", "main", SPEC | {"svm": {"C": 0.01}})
    elif change == "features":
        images.write_features(capsule.root.parent / "f0.h5", [[1.0] * 30, [2.0] * 30] * 2)
    elif change == "package":
        monkeypatch.setattr(versions, "get_package_digest", lambda: "another release")
    elif change == "library":
        monkeypatch.setattr(versions, "get_numeric_library_versions", lambda: {"numpy": "999"})
    else:
        for path in capsule.scratch.glob("folds/main/*/*"):
            path.write_bytes(path.read_bytes()[:-1] + b"\x55")
    capsules.build(capsule)
    assert len(fits) == 10
