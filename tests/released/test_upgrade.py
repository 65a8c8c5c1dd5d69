"""Capsules that earlier releases made with make_capsule.py, under today's histodap."""

import io
import json
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from histodap.features.store import FeatureStore
from histodap.pipeline.plan import write_stage_files
from histodap.storage.capsule import Capsule
from histodap.storage.checksums import file_digest
from support import capsules
from support.capsules import cli, replace_in

SLIDE, TILES, BAG = "inputs/slides/s1.tiff", "inputs/lab", "inputs/bags/f3.h5"
RELEASES = ["0.1.0", "0.2.0"]
PREDICTIONS = [
    *((release, "slides", SLIDE) for release in RELEASES),
    *((release, "tiles", TILES) for release in RELEASES),
    *((release, "bags", BAG) for release in RELEASES),
    ("0.1.0", "voted", BAG),
    ("0.2.0", "patients", SLIDE),
    ("0.2.0", "attention", BAG),
    ("0.2.0", "survival", BAG),
]


@pytest.fixture
def capsule(release, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"capsule-{release}.tar.xz")) as archive:
        archive.extractall(tmp_path / "c", filter="data")
    return Capsule(tmp_path / "c")


@pytest.mark.parametrize("release", RELEASES)
def test_it_verifies_and_its_numbers_are_still_checked(capsule, release):
    status, output = cli(capsule, "verify")
    assert status == 0 and output.startswith("Partly verified:"), output
    assert f"histodap {release} can check them" in output
    replace_in(capsule.report("slides") / "results.csv", "svm,", "svm,1")
    assert "results/svm/n_features is" in cli(capsule, "verify", "--experiment", "slides")[1]


@pytest.mark.parametrize("release", ["0.2.0"])
def test_its_predictions_are_checked_even_if_their_checksum_is_rewritten(capsule):
    path = capsule.report("attention") / "predictions.csv"
    checksum = file_digest(path)
    replace_in(path, ",a,", ",b,")
    replace_in(path.with_name("provenance.json"), checksum, file_digest(path))
    status, output = cli(capsule, "verify", "--experiment", "attention")
    assert status == 1 and "predictions.csv:2: not what the record gives" in output


@pytest.mark.parametrize("release", RELEASES)
def test_swapped_classes_in_its_model_are_refused(capsule):
    path = capsule.analysis("bags") / "model/model.json"
    card = json.loads(path.read_text())
    path.write_text(json.dumps(card | {"classes": card["classes"][::-1]}))
    status, output = cli(capsule, "predict", "bags", BAG)
    assert status == 1 and "it differs in model.json" in output


@pytest.mark.parametrize("release", ["0.2.0"])
def test_its_private_identifiers_are_not_exported(capsule, tmp_path):
    status, output = cli(capsule, "export-crate", tmp_path / "crate", "bags")
    assert status == 1 and "holds ids and file names" in output


@pytest.mark.parametrize("release", RELEASES)
def test_it_traces_as_before(capsule):
    found = json.loads(cli(capsule, "lineage", "tiles/results/svm/mcc_external", "--json")[1])
    assert found == json.loads((capsule.root / "expected/lineage.json").read_text())
    for target in ("sweep", "d3", "bags/slides/cross validation:svm:all/acc", "t1-0.png"):
        assert cli(capsule, "lineage", target)[0] == 0


@pytest.mark.parametrize(("release", "name", "path"), PREDICTIONS)
def test_it_predicts_as_before(capsule, name, path):
    status, output = cli(capsule, "predict", name, path)
    assert status == 0, output
    expected = pd.read_csv(capsule.root / f"expected/{name}.csv")
    actual = pd.read_csv(io.StringIO(output))[expected.columns]
    key = "tile" if "tile" in expected else expected.columns[0]
    tables = (table.sort_values(key, ignore_index=True) for table in (actual, expected))
    pd.testing.assert_frame_equal(*tables, atol=2e-3)


def assert_paper_protocol_is_unchanged(released, upgraded):
    for table in ("results", "tables/slides", "tables/random_labels", "tables/leakage"):
        old = pd.read_csv(released.report("bags") / f"{table}.csv")
        new = pd.read_csv(upgraded.report("bags") / f"{table}.csv")
        pd.testing.assert_frame_equal(new[old.columns], old, atol=1e-5)


@pytest.mark.parametrize("release", ["0.2.0"])
def test_dvc_reruns_no_download_tiles_or_features_stage(capsule, tmp_path):
    released = Capsule(shutil.copytree(capsule.root, tmp_path / "released"))
    capsules.shell(capsule.root, "git", "init", "--quiet")
    write_stage_files(capsule)
    stages = [path.stem for path in capsule.root.glob("data/plan/*")]
    expensive_stages = [name for name in stages if name.startswith(("download", "tiles", "feat"))]
    passed_spot_checks = list(capsule.scratch.glob("spot-checks/*"))
    assert len(passed_spot_checks) == len(list(capsule.root.glob("data/**/shards.json"))) > 0
    capsules.shell(capsule.root, "dvc", "commit", "--force", "plan")
    status = json.loads(capsules.shell(capsule.root, "dvc", "status", "--json"))
    # The archive has no DVC cache, which does not make DVC rerun a stage.
    changed = {name for name in stages if re.search("modified|deleted", str(status.get(name)))}
    assert changed == set(stages) - set(expensive_stages)
    for stage in ("dap-bags", "report-bags"):
        capsules.run_stage(capsule, stage)
    assert_paper_protocol_is_unchanged(released, capsule)


@pytest.mark.parametrize("release", ["0.1.0"])
@pytest.mark.slow
def test_a_run_keeps_its_features_unless_the_faulty_loader_made_them(capsule, tmp_path):
    def shards():
        """Of ready-made tiles. Slides are cut anew, since their mask is another."""
        found = [*capsule.root.glob("data/features/[!s]*/test_resnet*/shards/*")]
        found += capsule.root.glob("data/tiles/[!bs]*/shards/*")
        return {path: path.stat().st_mtime_ns for path in found}

    before, released = shards(), Capsule(shutil.copytree(capsule.root, tmp_path / "released"))
    capsules.shell(capsule.root, "git", "init", "--quiet")
    capsules.build(capsule)
    after = shards()
    [wrong] = {path.parents[1] for path in before if before[path] != after.get(path)}
    right, fixed = sorted(capsule.features("lab").glob("test*"), key=wrong.__eq__)
    assert len(after) == len(before) and fixed == wrong
    assert np.allclose(FeatureStore(fixed).rows(), FeatureStore(right).rows(), atol=1e-4)

    assert_paper_protocol_is_unchanged(released, capsule)
    assert cli(capsule, "verify")[0] == 0
