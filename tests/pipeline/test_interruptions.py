"""A stage that is killed, or that fills the disk, loses no finished work and changes no result."""

import errno
import json
import os
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import psutil
import pytest

from histodap.cli import main
from histodap.pipeline.launcher import launching
from histodap.pipeline.stages import run_stage
from histodap.storage.capsule import Capsule
from support import capsules, dicom, images
from support.capsules import ENVIRONMENT, QUICK, ROOT, shell, table_source

HINT5 = ["Cerebral cortex", "Skeletal muscle", "Ovary", "Pancreas", "Spleen"]


def kill_when(capsule, condition, *command):
    with subprocess.Popen(
        command, cwd=capsule.root, env=ENVIRONMENT, start_new_session=True
    ) as process:
        while not condition():
            assert process.poll() is None, "it ended before it could be killed"
            time.sleep(0.005)
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGKILL)
    psutil.wait_procs(children, timeout=60)  # plain DVC takes an unreaped process for a live one


def stamps(paths):
    return {path: path.stat().st_mtime_ns for path in paths}


@pytest.mark.slow
def test_reduced_hint5_survives_kills_in_download_and_extraction(tmp_path, server):
    server.files = dicom.idc_files(
        HINT5,
        3,
        lambda tissue, donor: images.texture(
            240, 480, images.colour_of(tissue / 3, donor), [tissue, donor]
        ),
    )
    source = {"slides_per_tissue": 3, "index_url": server.url, "files_url": server.url}
    datasets = {"small": {"extends": "hint5", "source": source, "tiles": {"size": 200}}}
    experiments = {"main": QUICK | {"extends": "inception-5", "dataset": "small"}}
    capsule, undisturbed = (capsules.make(tmp_path / name, datasets, experiments) for name in "ab")
    for own in (capsule, undisturbed):
        shutil.copy(ROOT / "specs/datasets/hint/hint5.yaml", own.specs("datasets"))
        shutil.copy(ROOT / "specs/experiments/dapper/inception-5.yaml", own.specs("experiments"))
    capsules.build(undisturbed)

    resumed = threading.Event()
    server.requests.clear()
    server.before_reply = lambda _: len(server.requests) > 12 and resumed.wait(120)
    kill_when(capsule, lambda: len(server.requests) > 14, "histodap", "run")
    downloaded = stamps((capsule.store / "gtex/files").glob("*/*.dcm"))
    resumed.set()
    shards = capsule.features("small").glob
    kill_when(capsule, lambda: len(list(shards("*/shards/*.safetensors"))) >= 3, "dvc", "repro")
    extracted = stamps(shards("*/shards/*.safetensors"))
    assert 0 < len(downloaded) < 30 and len(extracted) < 15

    shell(
        capsule.root,
        "histodap",
        "stage",
        next(capsule.stage_file("x").parent.glob("features-*")).stem,
    )
    assert stamps(extracted) == extracted and stamps(downloaded) == downloaded
    assert capsules.repro(capsule) == ["features", "dap", "report", "index"]
    for name in ("results.csv", "record/predictions.parquet", "record/scores.parquet"):
        assert (capsule.report("main") / name).read_bytes() == (
            undisturbed.report("main") / name
        ).read_bytes()
    assert capsules.cli(capsule, "verify")[0] == 0


@pytest.fixture(scope="module")
def built(tmp_path_factory, tiny_encoder):
    folder = tmp_path_factory.mktemp("built")
    dataset = table_source(images.tile_table(folder / "cohort", 8, 1))
    experiment = QUICK | {"dataset": "main", "encoder": tiny_encoder}
    return capsules.build(capsules.make(folder / "c", {"main": dataset}, {"main": experiment}))


def outputs(capsule):
    files = (
        p
        for name in ("download", "tiles", "features", "dap", "../reports")
        for p in (capsule.root / "data" / name).rglob("*")
    )
    return {
        p.relative_to(capsule.root): p.read_bytes()
        for p in files
        if p.is_file() and p.name != "environment.json"
    }


KILL_AT_A_WRITE = """
import os, pathlib, signal
from histodap.cli import main
def die(scratch, _):
    scratch.write_bytes(scratch.read_bytes()[:50])
    os.kill(os.getpid(), signal.SIGKILL)
pathlib.Path.replace = die
main()
"""
FOLDERS = {
    "download": "data/download",
    "tiles": "data/tiles",
    "features": "data/features",
    "dap": "data/dap",
    "report": "reports/main",
    "index": "reports/_index",
}


@pytest.mark.parametrize("fault", ["kill -9", "full disk"])
@pytest.mark.parametrize("kind", FOLDERS)
def test_each_stage_recovers(built, tmp_path, monkeypatch, kind, fault):
    capsule = Capsule(shutil.copytree(built.root, tmp_path / "c"))
    cohort = stamps((built.root.parent / "cohort").iterdir())
    stage = next(capsule.stage_file("x").parent.glob(f"{kind}*")).stem
    shutil.rmtree(capsule.root / FOLDERS[kind])
    if fault == "kill -9":
        shell(capsule.root, "python", "-c", KILL_AT_A_WRITE, "stage", stage, ok=False)
    else:

        def fill_up(scratch, _):
            raise OSError(errno.ENOSPC, "No space left on device", str(scratch))

        with monkeypatch.context() as patch, pytest.raises(SystemExit, match="free some space"):
            patch.setattr(Path, "replace", fill_up)
            patch.setattr("sys.argv", ["histodap", "stage", stage])
            patch.setattr("histodap.compute.watchdog.report_if_killed", lambda _: None)  # no fork
            patch.chdir(capsule.root)
            main()
    expected = outputs(built)
    assert all(
        content == expected[path]
        for path, content in outputs(capsule).items()
        if path.suffix != ".partial"
    )
    run_stage(capsule, stage)
    assert {
        path: content for path, content in outputs(capsule).items() if path.suffix != ".partial"
    } == expected
    assert stamps(cohort) == cohort


KILLED = """
import os, signal
from histodap.compute.watchdog import report_if_killed
report_if_killed("dap-main")
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_stage_that_is_killed_says_so(tmp_path):
    output = capsules.shell(tmp_path, "python", "-c", KILLED, ok=False)
    assert "stage dap-main was killed, which the system does when memory runs out" in output


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_memory_that_is_refused_gives_a_plain_error(monkeypatch, library):
    monkeypatch.setattr("histodap.cli.app", lambda: __import__(library).empty(10**15))
    with pytest.raises(SystemExit, match="out of memory; use fewer workers"):
        main()


def test_the_launcher_gives_a_stages_outputs_errors_and_exit_code(built, tmp_path):
    capsule = Capsule(shutil.copytree(built.root, tmp_path / "c"))
    shutil.rmtree(capsule.root / "data/dap")
    with launching(capsule.root, {"HISTODAP_WORKERS": "3"}) as variables:
        address = {"HISTODAP_LAUNCHER": variables["HISTODAP_LAUNCHER"]}
        deadline = time.monotonic() + 120
        while not Path(*address.values()).exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        shell(capsule.root, "histodap", "stage", "dap-main", **address)
        shell(capsule.root, "histodap", "stage", "no-such-stage", ok=False, **address)
    assert json.loads(capsule.environment("dap-main").read_text())["workers"] == 3
    assert outputs(capsule) == outputs(built)
