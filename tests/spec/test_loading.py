import json

import jsonschema
import pytest
from ruamel.yaml import YAML

from histodap import HistodapError
from histodap.audit.claims import experiments_in, load_claims
from histodap.pipeline.check import validate_all
from histodap.spec.library import Library
from histodap.storage.capsule import Capsule
from support import capsules
from support.capsules import ROOT


@pytest.fixture
def load(tmp_path):
    capsule = capsules.make(
        tmp_path,
        {"d": {"source": {"kind": "synthetic"}}},
        {"base": {"dataset": "d", "fch": {"epochs": 3}}},
    )

    def load(text, encoding="utf-8"):
        (capsule.specs("experiments") / "e.yaml").write_bytes(text.encode(encoding))
        return Library(capsule).experiment("e")

    return load


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dataset: d\nrepeets: 3", r"e.yaml:2: unknown key 'repeets'; did you mean 'repeats'"),
        (
            "dataset: d\nfch:\n  lr: 1\n  epocs: 3",
            r"e.yaml:4: unknown key 'epocs'; did you mean 'epochs'",
        ),
        ("dataset: d\nseed: 1\nseed: 2", r"e.yaml:3: duplicate key 'seed', first at .*e.yaml:2"),
        ("dataset: d\nheads:\n  - svm\n  - svn", r"e.yaml:4: heads: .*'svm'.*not 'svn'"),
        ("dataset: d\nfolds: 1", r"e.yaml:2: folds: .*greater than or equal to 2"),
        ("seed: 1\ndataset: dd", r"e.yaml:2: no spec 'dd' in specs/datasets; did you mean 'd'"),
        ("seed: 1", "the key 'dataset' is required"),
        ("dataset: d\nfch:\n\tlr: 1", r"e.yaml:3: .*spaces, not tabs"),
        ("dataset: d\nexternal: d", r"e.yaml:2: a dataset can be used only once"),
        ("extends: e", "`extends` loops"),
        ("- a", "expected lines of the form"),
        ("a: " + "[" * 30 + "]" * 30, "nested more than 20"),
        ("a: " + "[" * 3000 + "]" * 3000, "nested more than 20"),
        ("#" * 1_000_001, "larger than the limit"),
        (
            "a0: &a0 [x, x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
            "more than 200,000 values",
        ),
    ],
    ids=lambda value: value[:24],
)
def test_errors_name_the_file_the_line_and_the_cause(load, text, message):
    with pytest.raises(HistodapError, match=message):
        load(text)


def test_values_mean_what_they_say(load):
    spec = load(
        "dataset: d\nfch: {lr: 1e-5}\nadapter: off\ncontrols: no\n"
        "labels: {no: 007, 07: None, 1.0: true}"
    )
    assert (spec.fch.lr, spec.adapter, spec.controls) == (0.00001, "off", False)
    assert spec.labels == {"no": "007", "07": "None", "1.0": "true"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_spec_saved_on_windows_is_the_same_spec(load, encoding):
    text = "dataset: d\nrf:\ndescription: 0.5 µm\nheads:\n  - rf\n"
    assert load(text.replace("\n", "\r\n"), encoding) == load(text)


def test_extends_merges_mappings_and_the_paper_protocol_yields_to_the_spec(load):
    spec = load("extends: base\nprotocol: paper\nfch: {lr: 0.1}\nheads: svm")
    assert (spec.fch.epochs, spec.fch.lr, spec.heads) == (3, 0.1, ("svm",))
    assert (spec.split, spec.adapter, spec.interval, spec.augment.views) == (
        "tile",
        "once",
        "paper",
        4,
    )


def test_every_shipped_spec_is_valid_for_histodap_and_for_an_editor():
    library = Library(Capsule(ROOT))
    assert "valid" in validate_all(library)
    for kind, schema in (
        ("datasets", "dataset"),
        ("experiments", "experiment"),
        ("claims", "claims"),
    ):
        validator = jsonschema.Draft202012Validator(
            json.loads((ROOT / f"specs/schema/{schema}.json").read_text())
        )
        assert not validator.is_valid({"misspelt": 1})
        for path in library.files(kind).values():
            validator.validate(YAML(typ="safe").load(path))
    for name in library.files("claims"):
        assert (
            set(experiments_in(load_claims(library, name))) <= library.files("experiments").keys()
        )


def test_init_starts_a_capsule_with_the_shipped_demo(tmp_path):
    assert capsules.cli(Capsule(tmp_path), "init", "new")[0] == 0
    shipped = Library(Capsule(ROOT))
    created = Library(Capsule(tmp_path / "new"))
    assert created.dataset("demo") == shipped.dataset("demo")
    assert created.experiment("demo") == shipped.experiment("demo")
