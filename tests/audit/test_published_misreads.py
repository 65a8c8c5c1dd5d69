"""Files that `audit` could misread without an error: subsets, models, roles and ids."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_absolute_error, roc_auc_score

from histodap.storage.capsule import Capsule
from support.capsules import cli


class Audit:
    """Writes each keyword's DataFrame as KEYWORD.csv, and runs `histodap audit`."""

    def __init__(self, directory, *arguments, **tables):
        for name, table in tables.items():
            table.to_csv(directory / f"{name}.csv", index=False)
        self.status, self.output = cli(Capsule(directory), "audit", *arguments, "-o", "out")
        if (directory / "out").exists():
            checks = pd.read_csv(directory / "out/checks.csv", index_col="name")
            self.verdicts = checks.verdict.to_dict()
            self.sentences = checks.sentence.to_dict()
            self.results = pd.read_csv(directory / "out/results.csv")

    def get_quoted(self, metric="auroc"):
        return self.results[self.results.quoted & (self.results.metric == metric)]


@pytest.fixture(autouse=True)
def skip_figures(monkeypatch):
    """Drawing takes most of a small audit's time."""
    monkeypatch.setattr("histodap.audit.published.output.render", lambda drawings: {})


def create_predictions(count=40, signal=0.3, seed=0):
    labels = np.arange(count) % 2
    noise = np.random.default_rng(seed).random(count)
    patients = [f"P{index:02}" for index in range(count)]
    scores = (signal * labels + (1 - signal) * noise).round(4)
    return pd.DataFrame({"patient": patients, "label": labels, "score": scores})


def approximate_auroc(table):
    return pytest.approx(roc_auc_score(table.label, table.score), abs=1e-6)


@pytest.fixture
def overfitted():
    """24 training rows with an AUROC of 1, then 16 test rows."""
    table = create_predictions(signal=0.1)
    table.loc[:23, "score"] = 0.1 + 0.8 * table.label[:24]
    return table


@pytest.mark.parametrize(
    ("heading", "training", "test"),
    [
        ("split", "train", "test"),
        ("phase", "Training", "Validation"),
        ("set", "train", "cptac"),
        ("cohort", "training set", "external validation"),
        ("is_train", True, False),
        ("is_test", 0, 1),
    ],
)
def test_training_rows_are_not_quoted(tmp_path, overfitted, heading, training, test):
    table = overfitted.assign(**{heading: [training] * 24 + [test] * 16})
    audit = Audit(tmp_path, "p.csv", "--claim", "auroc=1.000", p=table)
    assert audit.get_quoted().value.item() == approximate_auroc(table[24:])
    assert audit.status == 1 and audit.verdicts["claim auroc=1.000"] == "differs"
    assert "only the training rows" in audit.sentences["claim auroc=1.000"]
    assert "24 training rows" in audit.sentences["training_rows"]
    assert audit.verdicts["shared_donors"] == "pass"


@pytest.mark.parametrize("spelling", ["Test.", "\uff54\uff45\uff53\uff54"])
def test_other_spelling_of_a_subset_is_the_same_subset(tmp_path, overfitted, spelling):
    table = overfitted.assign(split=["train"] * 24 + [spelling] + ["test"] * 15)
    assert Audit(tmp_path, "p.csv", p=table).get_quoted()["count"].item() == 16


def test_score_with_an_ambiguous_comma_is_refused(tmp_path):
    table = create_predictions(4).assign(score=["850", "990", "1,200", "1,350"])
    assert "'1,200'" in Audit(tmp_path, "p.csv", "--task", "regression", p=table).output


def test_training_file_is_not_a_model(tmp_path, overfitted):
    files = {"preds_train": overfitted[:24], "preds_test": overfitted[24:]}
    audit = Audit(tmp_path, ".", "--claim", "auroc=1.000", **files)
    assert audit.get_quoted().value.item() == approximate_auroc(overfitted[24:])
    assert audit.verdicts["claim auroc=1.000"] == "differs"


@pytest.mark.parametrize("has_leak", [False, True])
def test_training_rows_of_each_fold_are_compared_within_it(tmp_path, has_leak):
    table = create_predictions().assign(slide=lambda rows: "S" + rows.patient)
    test_folds = np.arange(40) // 2 % 2
    folds = [
        table.assign(kfold=fold, split=np.where(test_folds == fold, "test", "train"))
        for fold in (0, 1)
    ]
    if has_leak:
        folds.append(folds[0][:1].assign(slide="second", split="train"))
    audit = Audit(tmp_path, "p.csv", p=pd.concat(folds))
    assert audit.get_quoted().value.item() == approximate_auroc(table)
    assert audit.verdicts["shared_donors"] == ("fail" if has_leak else "pass")


def test_conflicting_subset_columns_need_an_option(tmp_path, overfitted):
    subsets = ["train"] * 24 + ["test"] * 16
    table = overfitted.assign(first=subsets, second=subsets[::-1])
    assert "'first', 'second' could each" in Audit(tmp_path, "p.csv", p=table).output
    assert (
        "every row is a training row"
        in Audit(tmp_path, "q.csv", q=table[:16].drop(columns="second")).output
    )
    assert Audit(tmp_path, "p.csv", "--subset", "first").get_quoted()["count"].item() == 16
    assert Audit(tmp_path, "p.csv", "--subset", "none").get_quoted()["count"].item() == 40


@pytest.fixture
def slides():
    """20 patients, each with a slide in both folds."""
    patients = create_predictions(20)
    table = pd.concat([patients.assign(fold="0"), patients.assign(fold="1")], ignore_index=True)
    return table.assign(slide_id=[f"S{index}" for index in range(40)]).astype({"label": "str"})


@pytest.mark.parametrize(
    ("column", "count", "check"),
    [("patient", 19, "patients"), ("fold", 19, "excluded_rows"), ("label", 20, "excluded_rows")],
)
def test_empty_cell_does_not_hide_a_leak(tmp_path, slides, column, count, check):
    slides.loc[0, column] = ""
    audit = Audit(tmp_path, "p.csv", p=slides)
    assert audit.status == 1 and f"{count} patients are in" in audit.sentences["shared_donors"]
    assert "p.csv:2" in audit.sentences[check]
    assert audit.get_quoted().unit.item() == "donor"


def test_repeated_slide_does_not_hide_a_leak(tmp_path, slides):
    audit = Audit(tmp_path, "p.csv", p=pd.concat([slides, slides[:1].assign(fold="1")]))
    assert audit.status == 1 and "20 patients are in" in audit.sentences["shared_donors"]
    assert "S0" in audit.sentences["test_overlap"]


def test_patient_retested_with_all_slides_is_no_leak(tmp_path, slides):
    slides["fold"] = np.arange(40) % 20 // 10
    retested = slides[slides.patient == "P00"].assign(fold=1)
    audit = Audit(tmp_path, "p.csv", p=pd.concat([slides, retested]))
    assert audit.status == 0 and audit.verdicts["shared_donors"] == "not checked"


def test_tile_numbers_that_restart_do_not_hide_a_leak(tmp_path, slides):
    tiles = pd.concat([slides.assign(tile=0), slides.assign(tile=1)])
    audit = Audit(tmp_path, "p.csv", p=tiles)
    assert audit.verdicts["shared_donors"] == "fail" and audit.verdicts["test_overlap"] == "pass"


def test_score_column_is_never_the_truth(tmp_path):
    truth = pd.DataFrame({"slide_id": [f"S{index}" for index in range(30)], "grade": range(30)})
    predicted = truth.assign(grade=truth.grade + truth.grade % 3)
    options = ["--label", "grade", "--score", "grade", "--task", "regression"]
    assert "both the label and the score" in Audit(tmp_path, "p.csv", *options, p=predicted).output
    audit = Audit(tmp_path, "p.csv", "--table", "t.csv", *options, t=truth)
    assert audit.get_quoted("mae").value.item() == mean_absolute_error(truth.grade, predicted.grade)


def test_named_truth_in_the_table_overrides_a_guessed_column(tmp_path):
    truth = create_predictions()
    table = truth.drop(columns="score").rename(columns={"label": "msi"})
    calls = truth.assign(label=(truth.score > 0.5).astype(int))
    conflict = Audit(tmp_path, "p.csv", "--table", "u.csv", p=calls, u=truth.drop(columns="score"))
    assert conflict.status == 1 and "in `--table`" in conflict.output
    audit = Audit(tmp_path, "p.csv", "--table", "t.csv", "--label", "msi", t=table)
    assert audit.get_quoted().value.item() == approximate_auroc(truth)


def test_each_target_is_scored_with_its_own_columns(tmp_path):
    targets = {"KRAS": create_predictions(signal=0), "KRAS_G12C": create_predictions(seed=1)}
    table = targets["KRAS"][["patient"]].copy()
    for name, rows in targets.items():
        table[name] = np.where(rows.label, "MUT", "WT")
        table[f"pred_{name}"] = table[name]
        table[f"{name}_WT"] = 1 - rows.score
        table[f"{name}_MUT"] = rows.score
    assert "`--label COLUMN`" in Audit(tmp_path, "p.csv", p=table).output
    lacking = table.drop(columns=["KRAS_WT", "KRAS_MUT"])
    assert (
        "scores are of 'KRAS_G12C'" in Audit(tmp_path, "q.csv", "--label", "KRAS", q=lacking).output
    )
    for name, rows in targets.items():
        audit = Audit(tmp_path, "p.csv", "--label", name)
        assert audit.get_quoted().value.item() == approximate_auroc(rows)
        assert audit.get_quoted("mcc").value.item() == 1


def test_two_scores_of_one_class_are_refused(tmp_path):
    table = create_predictions().rename(columns={"score": "prob_1"}).assign(score_1=0.5)
    assert "'prob_1', 'score_1' could each" in Audit(tmp_path, "p.csv", p=table).output


def test_long_table_gives_a_model_for_each_value(tmp_path):
    models = {"attention": create_predictions(), "pooling": create_predictions(signal=0, seed=1)}
    table = pd.concat(rows.assign(model=name) for name, rows in models.items())
    unknown = table.rename(columns={"model": "setup"})
    assert "`--model setup`" in Audit(tmp_path, "q.csv", p=table, q=unknown).output
    for arguments in (["p.csv"], ["q.csv", "--model", "setup"]):
        quoted = Audit(tmp_path, *arguments).get_quoted().set_index("model").value.to_dict()
        assert quoted == {name: approximate_auroc(rows) for name, rows in models.items()}
    assert Audit(tmp_path, "q.csv", "--model", "none").results.model.nunique() == 1


@pytest.fixture
def split():
    """10 patients with 2 slides each. Patient 7 is in both subsets."""
    names = [f"A{index // 2}-{index % 2}" for index in range(20)]
    return pd.DataFrame({"slide_id": names, "split": ["train"] * 15 + ["test"] * 5})


@pytest.mark.parametrize("source", ["table", "splits", "predictions"])
def test_copy_of_the_slide_column_gives_no_patients(tmp_path, split, source):
    copied = split.assign(case_id=split.slide_id)
    arguments = {
        "table": ["--splits", "s.csv", "--table", "c.csv"],
        "splits": ["--splits", "c.csv"],
        "predictions": ["p.csv"],
    }[source]
    predictions = copied.join(create_predictions(20)[["label", "score"]])
    audit = Audit(tmp_path, *arguments, s=split, c=copied, p=predictions)
    assert audit.verdicts["shared_donors"] == "not checked"
    assert "'case_id' equals 'slide_id' in every row" in audit.sentences["shared_donors"]
    assert Audit(tmp_path, *arguments, "--donor", "none").verdicts["shared_donors"] == "pass"


@pytest.mark.parametrize(
    ("template", "verdict"), [("patient_00{}_node_{}", "fail"), ("batch{}_slide_{}", "not checked")]
)
def test_patient_is_read_from_a_name_that_states_it(tmp_path, split, template, verdict):
    split["slide_id"] = [template.format(*divmod(index, 2)) for index in range(20)]
    split.loc[0, "slide_id"] = "tumor_001"
    audit = Audit(tmp_path, "--splits", "s.csv", s=split)
    assert audit.verdicts["shared_donors"] == verdict
    assert ("patient_007" in audit.sentences["shared_donors"]) == (verdict == "fail")


def test_directory_distinguishes_files_of_one_name(tmp_path):
    tiles = pd.concat([create_predictions(12)] * 2, ignore_index=True)
    tiles["path"] = tiles.patient + [f"/tile_{index // 12}.png" for index in range(24)]
    tiles["split"] = np.where(tiles.patient < "P08", "train", "test")
    predictions = tiles[tiles.split == "test"][["path", "label", "score"]]
    predictions["path"] = "C:\\tiles\\" + predictions.path.str.replace("/", "\\")
    files = {"s": tiles[["path", "split"]], "t": tiles[["path", "patient"]], "p": predictions}
    audit = Audit(tmp_path, "p.csv", "--splits", "s.csv", "--table", "t.csv", **files)
    for check in ("shared_ids", "shared_donors", "predicted_in_training"):
        assert audit.verdicts[check] == "pass"
    assert audit.get_quoted()["count"].item() == 4


@pytest.mark.parametrize(
    ("training", "test", "verdict"),
    [
        ("train/S1.svs", "test/S1.svs", "fail"),
        ("a/TCGA-AA-0001-01Z.svs", "b/TCGA-AA-0001-01Z.svs", "fail"),
        ("20x/S1.svs", "40x/S1.svs", "not checked"),
        ("train/0.png", "test/0.png", "pass"),
    ],
)
def test_one_name_in_two_directories(tmp_path, training, test, verdict):
    table = pd.DataFrame({"path": [training, test], "split": ["train", "test"]})
    assert Audit(tmp_path, "--splits", "s.csv", s=table).verdicts["shared_ids"] == verdict
