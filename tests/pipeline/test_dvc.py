"""What plain `dvc repro` reruns, in real capsules made by `histodap init`."""

import json
import shutil
import subprocess

import pytest

from histodap.features.preprocessing import Preprocessing
from histodap.pipeline.plan import write_stage_files
from histodap.storage import versions
from histodap.storage.capsule import Capsule
from support import capsules, images
from support.capsules import ENVIRONMENT, ROOT, replace_in, repro, shell

EVERY_STAGE = ["download", "tiles", "features", "dap", "report", "index"]


def files_in(folder):
    return {
        path.name: path.stat().st_mtime_ns
        for path in folder.rglob("*")
        if path.parent.name == "shards"
    }


@pytest.mark.slow
def test_only_what_changed_is_rerun(tmp_path, tiny_encoder):
    table = images.slide_table(tmp_path / "it's $HOME")
    capsule = Capsule(tmp_path / "my capsule")
    shell(
        tmp_path,
        "histodap",
        "init",
        capsule.root,
        "--table",
        table,
        "--heads",
        "svm",
        "--repeats",
        "1",
    )
    spec = capsule.specs("experiments") / "main.yaml"
    replace_in(spec, "resnet50.a1_in1k", f"{tiny_encoder}\numap: false\ncontrols: false")
    replace_in(capsule.specs("datasets") / "main.yaml", "size: 512", "size: 128")
    assert "run `histodap run`" in shell(capsule.root, "dvc", "repro", ok=False)
    assert not capsule.reports.exists()
    shell(capsule.root, "histodap", "compile")
    assert repro(capsule) == EVERY_STAGE

    spec.write_text("# Only a comment, and a default spelt out.\nfolds: 5\n" + spec.read_text())
    (table.parent / "s0.tiff").touch()
    assert repro(capsule, HISTODAP_WORKERS="1") == []

    mine = [capsule.reports / own / "mine.svg" for own in ("main/figures", "main/tables", "_index")]
    for path in mine:
        path.write_text("mine")
    replace_in(spec, "- svm", "- logistic")
    assert repro(capsule) == ["dap", "report", "index"]
    assert all(path.read_text() == "mine" for path in mine)
    assert capsules.results(capsule)["head"].tolist() == ["logistic"]

    before = files_in(capsule.root / "data")
    images.write_slide(table.parent / "s0.tiff", images.texture(256, 256, seed=99))
    assert repro(capsule) == EVERY_STAGE
    after = files_in(capsule.root / "data")
    assert len(after) == 16 and len(after.keys() - before.keys()) == 2


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """From a table of feature files to a report, with no editing of the data."""
    folder = tmp_path_factory.mktemp("finished")
    shell(
        folder,
        "histodap",
        "init",
        "c",
        "--table",
        images.feature_table(folder / "c/cohort"),
        "--repeats",
        "1",
    )
    output = shell(folder / "c", "histodap", "run")
    assert "Report: " in output and "Warning" not in output
    return Capsule(folder / "c")


def test_push_and_pull_leave_only_the_files_with_real_ids_to_write(finished, tmp_path):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    shell(finished.root, "dvc", "remote", "add", "--default", "local", tmp_path / "remote")
    for command in (
        ["dvc", "push"],
        [*git, "add", "."],
        [*git, "commit", "-m", "Results"],
        [*git, "clone", ".", tmp_path / "clone"],
    ):
        shell(finished.root, *command)
    clone = Capsule(tmp_path / "clone")
    assert not (clone.report("main") / "gallery.html").exists()
    assert capsules.cli(clone, "verify")[0] == 0
    shell(clone.root, "dvc", "pull")
    assert repro(clone) == ["report"]
    for name in ("predictions.csv", "pseudonyms.parquet"):
        expected = (finished.report("main") / name).read_bytes()
        assert (clone.report("main") / name).read_bytes() == expected
    changes = shell(clone.root, "git", "status", "--short").split()
    assert changes == ["M", "reports/main/environment.json"]

    spec = clone.specs("experiments") / "main.yaml"
    spec.write_text(spec.read_text() + "seed: 1\n")
    shell(clone.root, "dvc", "repro", "report-main")
    assert "logistic.mcc_internal" in shell(clone.root, "dvc", "metrics", "diff")
    assert "index.html" in shell(clone.root, "dvc", "plots", "show")


def test_any_edit_of_the_package_reruns_the_analysis_and_nothing_before_it(finished, tmp_path):
    package = shutil.copytree(ROOT / "stages/histodap", tmp_path / "new/histodap")
    capsule = Capsule(shutil.copytree(finished.root, tmp_path / "c"))
    (package / "added_module.py").touch()
    stage_kinds = repro(capsule, PYTHONPATH=str(package.parent))
    assert stage_kinds == ["dap", "umap", "report", "index"]
    output = capsules.cli(capsule, "verify", "--details")[1]
    assert "notice       code: has changed since, in: dap, umap, report" in output


@pytest.mark.slow
def test_a_rerun_in_a_clean_place_reproduces_the_report(finished):
    assert "the largest difference is 0.000000" in shell(
        finished.root, "histodap", "verify", "--rerun", "--details"
    )


@pytest.mark.slow
def test_two_runs_at_once_and_damaged_intermediate_files(finished, tmp_path):
    capsule = Capsule(shutil.copytree(finished.root, tmp_path / "c"))
    expected = (capsule.report("main") / "results.csv").read_bytes()
    shutil.rmtree(capsule.root / ".dvc/cache")
    victims = [
        capsule.manifest("main"),
        capsule.features("main") / "imported/shards.json",
        capsule.checksum_cache,
    ]
    victims += [
        next(capsule.features("main").glob("*/shards/*")),
        capsule.analysis("main") / "record/predictions.parquet",
    ]
    for victim in (*victims, capsule.report("main") / "results.csv"):
        victim.write_bytes(victim.read_bytes()[20:200])
    # A killed run's lock, whose process id now belongs to something else.
    stale = {"write": {str(capsule.manifest("main")): {"pid": 1, "cmd": "dvc repro"}}}
    (capsule.root / ".dvc/tmp/rwlock").write_text(json.dumps(stale))
    options = {
        "cwd": capsule.root,
        "env": ENVIRONMENT,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
    }
    with subprocess.Popen(["histodap", "run"], **options) as first:
        assert "Running stage" in first.stdout.readline()
        assert "another `histodap run`" in shell(capsule.root, "histodap", "run", ok=False)
        output = first.stdout.read()
    assert first.returncode == 0, output
    assert (capsule.report("main") / "results.csv").read_bytes() == expected


@pytest.fixture(scope="module")
def from_slides(tmp_path_factory, tiny_encoder):
    folder = tmp_path_factory.mktemp("slides")
    images.slide_table(folder / "cohort", 6)
    shutil.copy(tiny_encoder["weights"], folder / "cohort/weights.safetensors")
    encoder = tiny_encoder | {"weights": "cohort/weights.safetensors"}
    dataset = capsules.table_source("cohort/slides.csv", tiles={"size": 64, "mpp": 0.51})
    experiment = capsules.QUICK | {"dataset": "main", "encoder": encoder, "controls": False}
    capsule = capsules.build(capsules.make(folder, {"main": dataset}, {"main": experiment}))
    shell(folder, "dvc", "commit", "--force")
    return capsule


def test_a_failed_spot_check_makes_dvc_rerun_the_stage(from_slides, tmp_path, monkeypatch):
    capsule = Capsule(shutil.copytree(from_slides.root, tmp_path / "c"))
    [features_stage] = (path.stem for path in capsule.root.glob("data/plan/features-*"))

    def is_up_to_date(stage):
        status = json.loads(shell(capsule.root, "dvc", "status", "--json", stage))
        return stage not in status

    monkeypatch.setattr(versions, "get_package_digest", lambda: "first upgrade")
    write_stage_files(capsule)
    assert is_up_to_date(features_stage)
    monkeypatch.setattr(versions, "get_package_digest", lambda: "second upgrade")
    monkeypatch.setattr(Preprocessing, "normalised", lambda _, values: values)
    write_stage_files(capsule)
    assert is_up_to_date("tiles-main") and not is_up_to_date(features_stage)


@pytest.mark.parametrize("kept", [[], ["slides.csv"]])
@pytest.mark.slow
def test_the_analysis_reruns_without_the_slides_or_weights(from_slides, tmp_path, kept):
    capsule = Capsule(shutil.copytree(from_slides.root, tmp_path / "c"))
    for path in [*(capsule.root / "cohort").iterdir(), *capsule.root.glob("data/plan/*")]:
        if path.name not in kept:
            path.unlink()
    shutil.rmtree(capsule.scratch)
    replace_in(capsule.specs("experiments") / "main.yaml", '"svm"', '"logistic"')
    # After an upgrade too, when the stored shards cannot be spot-checked.
    variables = {"PYTHONPATH": str(capsules.fake_library_release(tmp_path, "scikit-learn"))}
    assert repro(capsule, **variables) == ["dap", "report", "index"]
    assert capsules.results(capsule)["head"].tolist() == ["logistic"]
    replace_in(capsule.specs("datasets") / "main.yaml", "slides.csv", "other.csv")
    assert "other.csv does not exist" in shell(capsule.root, "dvc", "repro", ok=False)
