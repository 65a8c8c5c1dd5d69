import json
import re
import shutil

import pytest
from PIL import Image

from histodap.storage.capsule import Capsule
from histodap.storage.checksums import file_digest
from histodap.storage.parquet import read_table, write_table
from support import capsules, images
from support.capsules import QUICK, cli, replace_in, table_source


@pytest.fixture(scope="module")
def original(tmp_path_factory, tiny_encoder):
    folder = tmp_path_factory.mktemp("audit")
    images.tile_table(folder / "cohort")
    experiment = QUICK | {"dataset": "main", "encoder": tiny_encoder}
    dataset = table_source("cohort/tiles.csv", identifiers="public")
    return capsules.build(capsules.make(folder, {"main": dataset}, {"main": experiment}))


@pytest.fixture
def capsule(original, tmp_path):
    return Capsule(shutil.copytree(original.root, tmp_path / "copy"))


def bump_digit(path, pattern):
    text, count = re.subn(
        pattern, lambda m: m[1] + str((int(m[2]) + 1) % 10), path.read_text(), count=1
    )
    assert count
    path.write_text(text)


def change_first(path, column, values):
    table = read_table(path).copy()
    row = table.index[table.trial == "cross validation"][0]
    table.loc[row, column] = next(value for value in values if value != table.loc[row, column])
    write_table(path, table)


def drop_a_tile(root):
    for name in ("samples", "splits", "predictions", "scores"):
        path = root / f"reports/main/record/{name}.parquet"
        write_table(path, read_table(path).astype({"tile": str}).query("tile != 't3-1.png'"))


def swap_two_donors(root):
    """Each stays on one side, so only drawing the folds again can tell."""
    path = root / "reports/main/record/splits.parquet"
    table = read_table(path).copy()
    donors = table.tile.astype(str).str.partition("-")[0].where(table.trial == "cross validation")
    for fold, donor in enumerate([donors[table.fold == own].dropna().iloc[0] for own in (1, 0)]):
        table.loc[donors == donor, "fold"] = fold
    write_table(path, table)


ALTERATIONS = {
    "results": (
        lambda c: bump_digit(c / "reports/main/results.csv", r"(svm,\d+,0\.\d)(\d)"),
        "results.csv: results/svm/mcc_internal is",
    ),
    "page": (
        lambda c: bump_digit(c / "reports/main/report.html", r'(mcc_external">-?\d\.\d\d)(\d)'),
        "report.html: results/svm/mcc_external reads",
    ),
    "index": (
        lambda c: bump_digit(c / "reports/index.html", r'(acc_internal">\d)(\d)'),
        "index.html: main/results/svm/acc_internal reads",
    ),
    "prediction": (
        lambda c: change_first(
            c / "reports/main/record/predictions.parquet", "predicted", ["benign", "tumour"]
        ),
        "results.csv: results/svm/mcc_internal is",
    ),
    "split": (
        lambda c: change_first(c / "reports/main/record/splits.parquet", "fold", [0, 1]),
        r"splits.parquet: donor d\d+ is on both sides in repeat 0 of cross",
    ),
    "export": (
        lambda c: bump_digit(c / "reports/_index/mcc.tex", r"(& 0\.\d)(\d)"),
        r"mcc.tex:\d+: not what the record gives",
    ),
    "verdict in the index": (
        lambda c: replace_in(c / "reports/index.html", "1 not checked", "pass"),
        r"index.html:\d+: not what",
    ),
    "figure": (
        lambda c: bump_digit(c / "reports/main/figures/agreement.svg", r'(<use [^>]* x="\d)(\d)'),
        r"agreement.svg:\d+: not what",
    ),
    "metrics": (
        lambda c: bump_digit(c / "reports/main/metrics.json", r'(mcc_internal": 0\.\d)(\d)'),
        r"metrics.json:\d+: not what",
    ),
    "untagged number": (
        lambda c: replace_in(c / "reports/main/report.html", "1 × 3-fold", "9 × 3-fold"),
        r"report.html:\d+: not what",
    ),
    "invalid table": (
        lambda c: replace_in(c / "cohort/tiles.csv", "path,label", "path,gone"),
        "differs +the 78 files of dataset main: .*no header row",
    ),
    "dropped tile": (drop_a_tile, r"samples.parquet: its tiles, ids or labels are not the inputs'"),
    "other folds": (swap_two_donors, "splits.parquet: cross validation is not what the samples"),
    "spec": (
        lambda c: replace_in(c / "specs/experiments/main.yaml", '"folds": 3', '"folds": 4'),
        r"main.yaml:\d+: folds is 4",
    ),
    "image": (
        lambda c: Image.new("RGB", (64, 64)).save(c / "cohort/t3-1.png"),
        "cohort/t3-1.png: its sha256 is",
    ),
    "label": (
        lambda c: replace_in(c / "cohort/tiles.csv", "t3-1.png,tumour", "t3-1.png,benign"),
        "t3-1.png: its label is benign",
    ),
}


@pytest.mark.parametrize("what", ALTERATIONS)
def test_an_alteration_is_named_even_if_its_checksum_is_rewritten(capsule, what):
    alter, culprit = ALTERATIONS[what]
    alter(capsule.root)
    folder = capsule.report("main")
    provenance = json.loads((folder / "provenance.json").read_text())
    changed = {
        name: file_digest(folder / name)
        for name, old in provenance["outputs"].items()
        if file_digest(folder / name) != old
    }
    status, output = cli(capsule, "verify")
    assert status == 1 and all(f"{name}: its checksum is not" in output for name in changed)
    provenance["outputs"] |= changed
    (folder / "provenance.json").write_text(json.dumps(provenance))
    status, output = cli(capsule, "verify")
    assert status == 1 and re.search(culprit, output), output


def test_absent_inputs_are_not_checked_and_a_newer_format_is_named(capsule):
    for folder in ("cohort", "data"):
        shutil.rmtree(capsule.root / folder)
    status, output = cli(capsule, "verify")
    assert status == 0 and output.startswith("Verified:") and "Not checked: the 78 files" in output
    assert len(output.splitlines()) < 10 < len(cli(capsule, "verify", "--details")[1].splitlines())
    replace_in(capsule.report("main") / "record/record.json", '"format": 4', '"format": 99')
    assert "has format 99" in cli(capsule, "verify")[1]


def test_verify_says_what_it_cannot_show_and_which_libraries_changed(capsule):
    environment = capsule.report("main") / "environment.json"
    environment.write_text(re.sub(r'"numpy": "[^"]*"', '"numpy": "1.0"', environment.read_text()))
    assert "Notice: libraries" in cli(capsule, "verify")[1]
    status, output = cli(capsule, "verify", "--details")
    assert status == 0 and "libraries: numpy 1.0 is now" in output
    assert "Only `histodap verify --rerun` can show" in output


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda c: (c / "specs/experiments/old.yaml").unlink(), "its spec has been deleted"),
        (
            lambda c: replace_in(c / "specs/experiments/old.yaml", '"seed": 1', '"seed": 2'),
            "its spec has changed",
        ),
    ],
)
def test_an_outdated_report_is_not_shown_as_current(capsule, tmp_path, change, reason):
    capsules.write_spec(capsule, "experiments", "old", {"extends": "main", "seed": 1})
    capsule.params.write_text("experiments: [main, old]")
    capsules.build(capsule).params.write_text("experiments: [main]")
    change(capsule.root)
    assert "it shows old as current" in cli(capsule, "verify")[1]
    capsules.build(capsule)
    assert reason in (capsule.reports / "index.html").read_text()
    export = (capsule.reports / "_index/mcc.md").read_text()
    assert "| old" not in export and "hold-out" in export and "external" not in export
    assert cli(capsule, "claim", "ours")[0] == cli(capsule, "export-crate", tmp_path / "x")[0] == 0
    claims = (capsule.specs("claims") / "ours.yaml").read_text()
    assert '"old/' not in claims and "results.csv, hold-out" in claims
    assert [path.name for path in (tmp_path / "x/reports").iterdir()] == ["main"]
    assert f"out of date: {reason}" in cli(capsule, "claim", "theirs", "old")[1]


def test_git_stages_no_tissue_and_no_key(capsule):
    assert cli(capsule, "reader", "export", "main", "for-the-reader")[0] == 0
    assert cli(capsule, "export-tiles", "main", "exported")[0] == 0
    capsules.shell(capsule.root, "git", "add", ".")
    staged = capsules.shell(capsule.root, "git", "ls-files")
    assert "reports/main/results.csv" in staged and not re.search("reader|exported", staged)


def test_claims_are_reproduced_differ_or_are_not_run(capsule):
    assert cli(capsule, "claim", "ours")[0] == cli(capsule, "verify", "ours")[0] == 0
    assert "never overwritten" in cli(capsule, "claim", "ours")[1]
    claims = capsule.specs("claims") / "ours.yaml"
    claims.write_text(
        claims.read_text()
        + "  - {number: other/results/svm/mcc_external, value: 0.5, source: Table 2}\n"
    )
    status, output = cli(capsule, "verify", claims, "--details")
    assert status == 1 and "not run      other/" in output and "differs" not in output
    assert cli(capsule, "verify", claims, "-e", "main")[0] == 0
    claims.write_text(
        claims.read_text()
        .replace("other/", "main/")
        .replace("0.5, source: Table", "-0.9, source: Table")
    )
    assert re.search(
        r"differs .*Table 2 gives -0.9 ± 0.02; found [\d.]+", cli(capsule, "verify", claims)[1]
    )


def test_lineage_leads_back_to_files_and_forward_to_results(capsule, tiny_encoder):
    def traced(target):
        assert cli(capsule, "lineage", target)[1].count("\n") < 10
        assert "\n├─ " in cli(capsule, "lineage", target, "--details")[1]
        return json.loads(cli(capsule, "lineage", target, "--json")[1])

    number = traced("main/results/svm/mcc_external")
    assert number["value"] == capsules.results(capsule).mcc_external[0]
    assert (
        number["computed_from"]["trials"] == ["held out"]
        and len(number["splits"]["held out, donors"]) == 5
    )
    files = number["datasets"]["main"]["files"]
    assert len(files) == 78 and all(
        f["sha256"] == file_digest(capsule.root / "cohort" / f["name"]) for f in files
    )
    assert number["encoders"][0]["sha256"] == file_digest(capsule.resolve(tiny_encoder["weights"]))
    assert {"code", "cpu", "libraries"} <= number["stages"]["dap-main"].keys()
    assert len(traced("main/results/svm/mcc_internal")["datasets"]["main"]["files"]) == 63

    held = number["splits"]["held out, donors"][0]
    [use] = traced(f"donor:{held}")["used_by"]
    assert (use["experiment"], use["parts"], use["tiles"]) == ("main", ["held out"], 3)
    assert sum(traced("t3-1.png")["used_by"][0]["predicted"]["svm"].values()) == 1
    assert (
        "did you mean 'results/svm/mcc_external'"
        in cli(capsule, "lineage", "main/results/svm/mcc_extrnal")[1]
    )
    assert cli(capsule, "lineage", "nobody")[0] == 1


def test_a_crate_is_whole_verifiable_and_free_of_images_and_local_paths(capsule, tmp_path):
    crate = tmp_path / "crate"
    assert cli(capsule, "export-crate", crate)[0] == 0
    graph = {
        entity["@id"]: entity
        for entity in json.loads((crate / "ro-crate-metadata.json").read_text())["@graph"]
    }
    # What roc-validator requires: a context that defines `creditText`, and a URL for software.
    assert graph["ro-crate-metadata.json"]["conformsTo"]["@id"].endswith("/1.3")
    assert all("url" in node for node in graph.values() if node["@type"] == "SoftwareApplication")
    assert set(re.findall(r'\{"@id": "([^":]+)"\}', json.dumps(graph))) <= graph.keys()
    assert all(
        graph[part["@id"]]["sha256"] == file_digest(crate / part["@id"])
        for part in graph["./"]["hasPart"]
    )
    for path in (path for path in crate.rglob("*") if path.is_file()):
        text = read_table(path).to_csv() if path.suffix == ".parquet" else path.read_text()
        assert str(tmp_path.parent) not in text and not re.search("image/(png|jpeg)", text), path
    assert cli(Capsule(crate), "verify")[0] == 0
