"""`verify` and `predict` on a capsule whose model, features or predictions were altered."""

import json
import shutil

import pytest

from histodap.storage.capsule import Capsule
from histodap.storage.checksums import file_digest
from support import capsules, images
from support.capsules import cli, replace_in

pytestmark = pytest.mark.usefixtures("empty_figures")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored") / "study"
    (directory / "inputs").mkdir(parents=True)
    table = images.feature_table(directory / "inputs")
    dataset = capsules.table_source(f"inputs/{table.name}", identifiers="public")
    experiment = {"dataset": "main", "repeats": 1, "folds": 2, "umap": False, "controls": False}
    return capsules.build(capsules.make(directory, {"main": dataset}, {"main": experiment}))


@pytest.fixture
def capsule(original, tmp_path):
    return Capsule(shutil.copytree(original.root, tmp_path / "study"))


def flip_last_byte(path):
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


def swap_classes(path):
    card = json.loads(path.read_text())
    path.write_text(json.dumps(card | {"classes": card["classes"][::-1]}))


def predict(capsule):
    return cli(capsule, "predict", "main", next(capsule.root.glob("inputs/**/*.h5")))


def test_the_unaltered_capsule_verifies(capsule):
    status, output = cli(capsule, "verify", "--details")
    assert status == 0 and "reproduced   the final model" in output and "shards in" in output
    assert predict(capsule)[0] == 0


@pytest.mark.parametrize(
    ("pattern", "alter"),
    [
        ("data/dap/main/model/model.json", swap_classes),
        ("data/dap/main/model/*.safetensors", flip_last_byte),
        ("data/dap/main/model", shutil.rmtree),
        ("data/dap/main", shutil.rmtree),
    ],
)
def test_an_altered_model_fails_verify_and_predict(capsule, pattern, alter):
    alter(next(capsule.root.glob(pattern)))
    status, output = cli(capsule, "verify")
    assert status == 1 and "data/dap/main/model" in output
    assert predict(capsule)[0] == 1


@pytest.mark.parametrize("alter", [flip_last_byte, lambda path: path.unlink()])
def test_an_altered_feature_shard_fails_verify(capsule, alter):
    path = next(capsule.root.glob("data/features/*/*/shards/*"))
    alter(path)
    status, output = cli(capsule, "verify")
    assert status == 1 and path.name in output


def test_predict_warns_only_if_the_training_table_has_changed(capsule, monkeypatch):
    messages = []
    monkeypatch.setattr("histodap.audit.outdated.say", messages.append)
    assert predict(capsule)[0] == 0 and not messages
    [table] = capsule.root.glob("inputs/*.csv")
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:-1]))
    assert predict(capsule)[0] == 0
    assert "out of date, because its inputs have changed" in messages[0]


def test_a_clone_names_the_model_as_not_checked(capsule):
    shutil.rmtree(capsule.root / "data")
    status, output = cli(capsule, "verify")
    assert status == 0 and "Not checked: the final model, the stored features" in output


@pytest.mark.parametrize(
    ("name", "old", "new", "opening"),
    [
        ("predictions.csv", "cross validation", "held out", "NOT verified"),
        ("report.html", "<h2", "<p>It is ready for the clinic.</p><h2", "Partly verified"),
    ],
)
def test_other_code_does_not_excuse_an_edit(capsule, monkeypatch, name, old, new, opening):
    path = capsule.report("main") / name
    checksum = file_digest(path)
    replace_in(path, old, new)
    replace_in(path.with_name("provenance.json"), checksum, file_digest(path))
    monkeypatch.setattr("histodap.audit.shown_files.get_package_digest", lambda: "other")
    output = cli(capsule, "verify", "--experiment", "main")[1]
    assert output.startswith(opening) and name in output
