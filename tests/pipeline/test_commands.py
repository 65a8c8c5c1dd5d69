import re
import struct
import zipfile
import zlib

import pytest

from histodap import HistodapError
from histodap.pipeline.plan import write_stage_files
from histodap.pipeline.run import prepare
from histodap.spec.library import Library
from histodap.storage.capsule import Capsule
from histodap.storage.checksums import file_digest
from support import capsules, images
from support.capsules import QUICK, ROOT, cli, shell, table_source


@pytest.mark.parametrize("make_table", [images.tile_table, images.slide_table])
def test_init_takes_a_table_to_a_report_with_no_editing(tmp_path, make_table):
    table = make_table(tmp_path, 8)
    for at in range(8 if make_table is images.slide_table else 0):
        images.write_slide(
            tmp_path / f"s{at}.tiff", images.texture(512, 512, images.colour_of(at % 2, at), at)
        )
    options = ["--encoder", "resnet18.a1_in1k", "--repeats", "1", "--heads", "SVM, logistic"]
    assert cli(Capsule(tmp_path), "init", "c", "--table", table.name, *options)[0] == 0
    capsule = Capsule(tmp_path / "c")
    status, output = cli(capsule, "check")
    assert status == 0 and "cross validation: 8 donors" in output and "download 0 MB" in output
    assert capsules.results(capsules.build(capsule))["head"].tolist() == ["svm", "logistic"]


def test_init_overwrites_nothing_and_leaves_nothing_when_it_refuses(tmp_path):
    (tmp_path / "params.yaml").write_text("mine")
    assert "already has params.yaml" in cli(Capsule(tmp_path), "init", ".")[1]
    assert "heads" in cli(Capsule(tmp_path), "init", "new", "--heads", "svn")[1]
    assert "no header row" in cli(Capsule(tmp_path), "init", "new", "--table", "params.yaml")[1]
    assert [path.name for path in tmp_path.iterdir()] == ["params.yaml"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": {"benign": "x"}}, "two classes or more"),
        ({"folds": 9}, "9 folds need 9 donors"),
        ({"external": "other"}, "never seen in training: 'odd'"),
        ({"labels": {"benign": "x", "tumor": "y"}}, "did you mean 'tumour'"),
        ({"dataset": "bare"}, "neither a donor nor a slide"),
        ({"split": "site"}, "needs a site"),
    ],
)
def test_a_hopeless_study_stops_in_the_plan_stage(tmp_path, change, message):
    table, other = (
        images.tile_table(tmp_path, 8, 1),
        images.tile_table(tmp_path / "b", 4, 1, 1, ("Benign", "odd")),
    )
    bare = {
        "source": {"kind": "table", "path": str(table), "columns": {"donor": None, "slide": None}}
    }
    datasets = {"main": table_source(table), "other": table_source(other), "bare": bare}
    capsule = capsules.make(
        tmp_path / "c", datasets, {"main": QUICK | {"dataset": "main"} | change}
    )
    prepare(capsule)
    with pytest.raises(HistodapError, match=f"main.yaml: .*{message}"):
        write_stage_files(capsule)


def test_experiments_share_stages_and_only_usable_ones_are_activated(tmp_path):
    datasets = {
        "main": table_source(images.tile_table(tmp_path, 8, 1)),
        "absent": table_source("inputs/tiles.csv"),
    }
    capsule = capsules.make(tmp_path / "c", datasets, {"a": {"dataset": "main"}})
    capsules.write_spec(capsule, "experiments", "b", {"extends": "a", "heads": "rf"})
    capsules.write_spec(capsule, "experiments", "c", {"dataset": "absent"})
    kinds = [stage.kind for stage in prepare(capsule, ["b"]).stages.values()]
    assert (kinds.count("tiles"), kinds.count("features"), kinds.count("dap")) == (1, 1, 2)
    with pytest.raises(HistodapError, match="histodap link absent FOLDER"):
        prepare(capsule, ["c"])
    assert Library(capsule).active() == ("a", "b")
    assert cli(capsule, "link", "absent", tmp_path)[0] == 0
    assert "dap-c" in prepare(capsule, ["c"]).stages


def test_help_imports_nothing_heavy():
    heavy = {"numpy", "pydantic", "torch", "dvc", "rich"}
    code = f"import sys, histodap.cli; print({heavy} & set(sys.modules))"
    assert shell(ROOT, "python", "-c", code).strip() == "set()"


def test_oversized_inputs_are_refused_under_a_cap_on_memory(tmp_path, server, tiny_encoder):
    def refusal(*command):
        capped = ["bash", "-c", 'ulimit -d 1000000 && exec histodap "$@"', "-", *command]
        return shell(
            capsule.root, *capped, ok=False, HISTODAP_WORKERS="1", OPENBLAS_NUM_THREADS="1"
        )

    table = images.tile_table(tmp_path, 8, 1)
    png = bytearray((tmp_path / "t0-0.png").read_bytes())
    png[16:24] = struct.pack(">II", 60_000, 60_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "t0-0.png").write_bytes(png)
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w") as archive:
        archive.writestr("a/x.png", b"")
        archive.filelist[0].file_size = 10**12
    server.files["bomb"] = (tmp_path / "bomb.zip").read_bytes()
    checksum = f"sha256:{file_digest(tmp_path / 'bomb.zip')}"
    bomb = {"source": {"kind": "archive", "url": f"{server.url}/bomb", "checksum": checksum}}
    datasets = {"main": table_source(table), "bomb": bomb}
    capsule = capsules.make(
        tmp_path / "c",
        datasets,
        {"main": {"dataset": "main", "external": "bomb", "encoder": tiny_encoder}},
    )
    assert re.search(r"t0-0.png: not a usable tile: .*exceeds limit", refusal("check"))
    prepare(capsule)
    write_stage_files(capsule)
    assert "100 times its packed size" in refusal("stage", "download-bomb")
    aliases = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(15))
    (capsule.specs("datasets") / "bomb.yaml").write_text("a0: &a0 [x]\n" + aliases)
    assert "more than 200,000 values" in refusal("check")
