"""Tables, splits and annotations as other tools keep them, through `init`."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import histodap
from histodap import HistodapError
from histodap.datasets.build import make_manifest
from histodap.datasets.sources import DataSource
from histodap.spec.library import Library
from histodap.storage.capsule import Capsule
from histodap.tiles.build import TileBuilder
from histodap.tiles.store import TileSet
from support import capsules, images
from support.capsules import QUICK, cli, table_source
from support.cohorts import cohort
from support.images import write_table

pytestmark = pytest.mark.usefixtures("empty_figures")

ROWS = [(f"P{at}", f"S{at}", ("MSI", "MSS")[at % 2]) for at in range(12)]


@pytest.fixture
def lab(tmp_path):
    features = cohort(12, tiles=3)[0].reshape(12, 3, -1)
    for bag, (_, slide, _) in zip(features, ROWS, strict=True):
        images.write_features(tmp_path / f"h5/{slide}.h5", bag)
    write_table(tmp_path / "clam.csv", ROWS, "case_id,slide_id,label")
    return tmp_path


def init(folder, *arguments):
    status, output = cli(Capsule(folder), "init", "study", *arguments)
    if status:
        raise HistodapError(output)
    return DataSource.of(Library(Capsule(folder / "study")), "main").listing()


def as_rows(listing):
    return sorted((e.donor, e.slide, e.label) for e in listing.included)


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("case_id,slide_id,label", "{},{}.svs,{}", ["--files", "h5"]),
        ("PATIENT,FILENAME,isMSIH", "{},h5/{},{}", ["--label", "isMSIH"]),
        ("case_id,patient_id,path,label", "{0},{0},h5/{1}.h5,{2}", []),
        ("patient,scan,label", "{},{},{}", ["--files", ".", "--path", "scan"]),
    ],
)
def test_ids_without_folder_or_extension(lab, header, row, options):
    write_table(lab / "t.csv", [[row.format(*own)] for own in ROWS], header)
    assert as_rows(init(lab, "--table", "t.csv", *options)) == sorted(ROWS)


def test_a_clinical_table_is_joined_and_everyone_is_accounted_for(lab):
    slides = [row[:2] for row in ROWS[:11]] + [("P0", "gone")]
    write_table(lab / "slide.csv", slides, "PATIENT,FILENAME")
    clinical = [(donor, label, 50) for donor, _, label in ROWS[1:]] + [("P77", "MSI", 3)]
    pd.DataFrame(clinical[::-1], columns=["PATIENT", "isMSIH", "age"]).to_excel(lab / "c.xlsx")
    listing = init(
        lab, "--table", "slide.csv", "--files", "h5", "--clinical", "c.xlsx", "--label", "isMSIH"
    )
    assert as_rows(listing) == sorted(ROWS[1:11]) and listing.without_slides == 2
    assert {e.slide: e.excluded for e in listing.entries if e.excluded} == {
        "S0": "no row in the clinical table",
        "S11": "no row in the table",
        "gone": "no file in the folder",
    }
    capsule = capsules.build(Capsule(lab / "study"))
    page = (capsule.report("main") / "report.html").read_text()
    assert "with no file</td><td>0</td><td>2</td>" in page and "P77" not in page
    assert cli(capsule, "verify")[0] == 0


def test_what_init_cannot_decide_it_names(lab):
    write_table(lab / "s.csv", [row[:2] for row in ROWS], "PATIENT,FILENAME")
    write_table(lab / "c.csv", [*(row[::2] for row in ROWS), ("P3", "MSI")], "PATIENT,isMSIH")
    both = ["--table", "s.csv", "--files", "h5", "--clinical", "c.csv"]
    with pytest.raises(HistodapError, match="--label COLUMN.*found 'PATIENT', 'isMSIH'"):
        init(lab, *both)
    with pytest.raises(
        HistodapError, match=r"gives P3 several 'isMSIH': 'MSS' \(row 5\), 'MSI' \(row 14"
    ):
        init(lab, *both, "--label", "isMSIH")
    with pytest.raises(HistodapError, match="no patient is in c.csv"):
        init(lab, *both[2:], "--label", "isMSIH")
    np.save(lab / "h5/S1.npy", np.ones((2, 30)))
    with pytest.raises(HistodapError, match="'S1' could be S1.h5, S1.npy"):
        init(lab, "--table", "clam.csv", "--files", "h5")
    assert not (lab / "study").exists()


TESTED = [range(4), range(2, 6), range(6, 10)]


def write_splits(folder, layout):
    sides = [["test" if at in own else "train" for at in range(12)] for own in TESTED]
    table = pd.DataFrame(ROWS, columns=["case_id", "slide_id", "label"])
    folder.mkdir()
    if layout == "columns":
        wide = table.assign(**{f"fold_{k}": own for k, own in enumerate(sides)})
        wide.to_csv(folder / "k=all.tsv", sep="\t", index=False)
    for k, own in enumerate(sides if layout != "columns" else ()):
        if layout == "flags":
            flags = pd.get_dummies(pd.Series(own, table.slide_id.rename(None)))
            flags.to_csv(folder / f"splits_{k}_bool.csv")
        else:
            lists = {side: pd.Series(ids.to_numpy()) for side, ids in table[layout].groupby(own)}
            pd.DataFrame(lists).to_csv(folder / f"splits_{k}.csv")
        (folder / f"splits_{k}_descriptor.csv").write_text(",train,test\nMSI,4,2\n")


@pytest.mark.parametrize("layout", ["slide_id", "case_id", "flags", "columns"])
def test_overlapping_splits_are_used_as_they_are(lab, layout):
    write_splits(lab / "splits", layout)
    init(lab, "--table", "clam.csv", "--files", "h5", "--splits", "splits")
    capsules.write_spec(
        Capsule(lab / "study"), "experiments", "main", {"dataset": "main", "umap": False}
    )
    capsule = capsules.build(Capsule(lab / "study"))
    study = histodap.load(capsule.root, "main")
    splits = study.predictions.groupby("repeat")
    assert [set(own.donor) for _, own in splits] == [{f"P{at}" for at in own} for own in TESTED]
    expected = np.mean([roc_auc_score(own.label == "MSS", own.p_MSS) for _, own in splits])
    assert study.table.auroc_internal[0] == pytest.approx(expected)
    assert study.tables["checks"].verdict.shared_donors == "pass" and cli(capsule, "verify")[0] == 0


def test_a_split_that_fits_nothing_or_contradicts_itself_is_refused(lab):
    for text, message in [
        ("a,b\n", "no file to train on"),
        ("S0,S1\nS1,S2\n", "'S1' on both sides"),
    ]:
        (lab / "split.csv").write_text("train,test\n" + text)
        with pytest.raises(HistodapError, match=f"split.csv: .*{message}"):
            init(lab, "--table", "clam.csv", "--files", "h5", "--splits", "split.csv")


def test_tcga_as_published(tmp_path, real_data):
    tcga = real_data / "tcga"
    options = ["--clinical", tcga / "gastrointestinal.xlsx", "--label", "MSI Status"]
    listing = init(
        tmp_path, "--files", tcga / "bags/colorectal", *options, "--sites", tcga / "sites.csv"
    )
    patients = {entry.donor: entry for entry in listing.included}
    assert len({e.donor for e in listing.entries if e.excluded == "no label ('NA')"}) == 2
    assert len(patients) == 417 and sum(e.label == "MSI-H" for e in patients.values()) == 59
    assert patients["TCGA-3L-AA1B"].site == "Albert Einstein Medical Center"
    assert str(real_data) not in (tmp_path / "study/specs/datasets/main.yaml").read_text()


def test_a_linked_data_folder_is_named(lab):
    init(lab, "--table", "clam.csv", "--files", "h5")
    (lab / "scratch").mkdir()
    shutil.rmtree(lab / "study/data", ignore_errors=True)
    (lab / "study/data").symlink_to(lab / "scratch")
    for command in ("check", "run"):
        status, message = cli(Capsule(lab / "study"), command)
        assert status == 1 and "data is a link to" in message


def tiles_of(folder, header, rows, **source):
    images.write_slide(folder / "s.tiff", images.texture(512, 1024))
    dataset = table_source(write_table(folder / "t.csv", rows, header), tiles={"size": 64})
    dataset["source"] |= {
        key: own if isinstance(own, list) else str(own) for key, own in source.items()
    }
    capsule = capsules.make(folder / "c", {"main": dataset}, {"main": {"dataset": "main"}})
    source = DataSource.of(Library(capsule), "main")
    root, manifest = make_manifest(source)
    target = TileSet(capsule.tiles("main"))
    TileBuilder(manifest, root, source.dataset.tiles, False, target, capsule.checksum_cache).build()
    return target.index()


def square(left, top, side, **properties):
    ring = [[left, top], [left + side, top], [left + side, top + side], [left, top + side]]
    geometry = {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def annotate(folder, *features):
    (folder / "notes").mkdir()
    (folder / "notes/s.geojson").write_text(json.dumps({"features": features}))
    return folder / "notes"


@pytest.mark.parametrize("by", ["box", "name"])
def test_each_core_of_an_array_has_its_own_donor(tmp_path, by):
    rows, source = (
        [("s.tiff", "ab"[at % 2], f"P{at}", 256 * at, 100, 200, 200) for at in range(4)],
        {},
    )
    header = "path,label,donor,x,y,width,height"
    if by == "name":
        source["regions"] = annotate(
            tmp_path, *(square(r[3], 100, 200, name=f"A-{r[3]}") for r in rows)
        )
        rows, header = [(*row[:3], f"A-{row[3]}") for row in rows], "path,label,donor,core"
    tiles = tiles_of(tmp_path, header, rows, **source)
    assert tiles.groupby("donor").size().tolist() == [9] * 4 and tiles.slide.nunique() == 4
    assert ("P" + (tiles.x // 256).astype(str) == tiles.donor).all()
    assert (tiles.x % 256 <= 136).all() and tiles.y.between(100, 236).all()


def test_annotations_label_their_tiles_and_the_inner_one_wins(tmp_path):
    classes = [{"classification": {"name": name}} for name in ("Stroma", "Tumor")]
    notes = annotate(tmp_path, square(0, 0, 512, **classes[0]), square(128, 128, 256, **classes[1]))
    tiles = tiles_of(tmp_path, "path,donor", [("s.tiff", "P1")], regions=notes)
    touches = tiles.x.between(70, 380) & tiles.y.between(70, 380)
    assert (
        (touches == (tiles.label == "Tumor")).all() and touches.sum() == 16 and tiles.x.max() <= 448
    )
    assert set(tiles.slide) == {"s"}
    with pytest.raises(HistodapError, match="--region-class"):
        tiles_of(tmp_path, "path,donor,label", [("s.tiff", "P1", "a")], regions=notes)
    chosen = tiles_of(
        tmp_path,
        "path,donor,label",
        [("s.tiff", "P1", "a")],
        regions=notes,
        region_classes=["tumor"],
    )
    assert chosen.label.tolist() == ["a"] * 16


def test_a_users_mask_replaces_ours_and_a_change_to_it_is_seen(tmp_path):
    (tmp_path / "masks").mkdir()
    for columns in (16, 32):
        mask = np.tile(np.arange(64) < columns, (32, 1))
        Image.fromarray(mask.astype(np.uint8)).save(tmp_path / "masks/s_mask.png")
        tiles = tiles_of(
            tmp_path, "path,label,donor", [("s.tiff", "a", "P1")], masks=tmp_path / "masks"
        )
        assert 16 * columns - 128 < tiles.x.max() < 16 * columns - 50


@pytest.mark.parametrize(
    "cause", ["µm/px", "the number of tiles", "the share of pen", "the scanner", None]
)
def test_something_other_than_tissue_predicts_the_label(tmp_path, tiny_encoder, cause):
    rows = []
    for at in range(14):
        odd = {cause: at % 2}.get
        side = 128 * (1 + odd("µm/px", 0))
        pixels = images.texture(side, side * (3 + odd("the number of tiles", 0)), seed=at)
        pixels = np.hstack([pixels, images.glass(side, 200)])
        pixels[:, -100:] = (20, 20, 25) if odd("the share of pen") else images.GLASS
        images.write_slide(tmp_path / f"{at}.tiff", pixels, 64 / side)
        rows.append((f"{at}.tiff", "ab"[at % 2], f"P{at}", "XY"[odd("the scanner", at // 2 % 2)]))
    table = write_table(tmp_path / "t.csv", rows, "path,label,donor,scanner")
    experiment = QUICK | {"dataset": "main", "encoder": tiny_encoder, "controls": False}
    capsule = capsules.make(
        tmp_path / "c", {"main": table_source(table, tiles={"size": 128})}, {"main": experiment}
    )
    check = histodap.load(capsules.build(capsule).root, "main").tables["checks"].loc["acquisition"]
    assert (
        check.verdict == ("fail" if cause else "pass")
        and (cause or "not shown to be predicted") in check.sentence
    )
