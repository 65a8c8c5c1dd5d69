"""What stored features record of their encoder, and which ones a corrected encoder replaces."""

import json

import pytest
import torch
import transformers

from histodap.features import extract
from histodap.features.store import FeatureStore
from histodap.features.transformers_models import configuration
from histodap.pipeline.plan import write_stage_files
from histodap.spec.encoder import Encoder
from histodap.spec.recipes import RECIPES
from support import capsules, images
from support.capsules import QUICK, cli, table_source

pytestmark = pytest.mark.usefixtures("empty_figures")

SHAPE = {"hidden_size": 48, "num_hidden_layers": 1, "intermediate_size": 32, "patch_size": 112}
COMMIT = "a1" * 20


@pytest.fixture
def weights(tmp_path):
    torch.manual_seed(0)
    transformers.ViTModel(transformers.ViTConfig(**SHAPE)).save_pretrained(tmp_path / "model")
    return tmp_path / "model/model.safetensors"


def make_capsule(directory, **encoder):
    dataset = table_source(images.tile_table(directory / "cohort", 8, 1))
    encoder["options"] = {key: str(value) for key, value in SHAPE.items()}
    experiment = QUICK | {"dataset": "main", "encoder": encoder, "controls": False}
    return capsules.make(directory / "capsule", {"main": dataset}, {"main": experiment})


def read_features_plan(capsule):
    write_stage_files(capsule)
    [path] = capsule.root.glob("data/plan/features-*")
    return json.loads(path.read_text())


def open_store(capsule):
    [directory] = capsule.features("main").iterdir()
    return FeatureStore(directory)


@pytest.mark.parametrize("name", ["phikon", "phikon-v2"])
def test_phikon_without_a_configuration_has_its_makers_epsilon(tmp_path, name):
    encoder = Encoder(name=name, weights="weights.bin")
    assert configuration(encoder, tmp_path / "weights.bin").layer_norm_eps == 1e-6


@pytest.mark.parametrize("has_config", [False, True])
def test_only_features_with_the_wrong_epsilon_are_replaced(
    tmp_path, weights, monkeypatch, has_config
):
    if not has_config:
        weights.with_name("config.json").unlink()
    capsule = make_capsule(tmp_path, name="phikon", weights=str(weights))
    with monkeypatch.context() as earlier_release:
        earlier_release.delitem(RECIPES["phikon"].options, "layer_norm_eps", raising=False)
        capsules.build(capsule, until="report")
        old_plan = read_features_plan(capsule)
    old_rows = open_store(capsule).rows()
    extract._backend.cache_clear()

    status, output = cli(capsule, "predict", "main", tmp_path / "cohort/t0-0.png")
    assert (status == 0) if has_config else ("its layer_norm_eps is 1e-06" in output), output
    new_plan = read_features_plan(capsule)
    assert (new_plan == old_plan) == has_config
    capsules.build(capsule, until="features")
    assert (open_store(capsule).rows() == old_rows).all(axis=1).tolist() == [has_config] * 8
    weights.unlink()
    assert read_features_plan(capsule) == new_plan


def test_the_hub_commit_is_recorded(tmp_path, weights, monkeypatch):
    repository = tmp_path / "hub/models--owkin--phikon"
    (repository / "snapshots").mkdir(parents=True)
    weights.parent.rename(repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs/v1").write_text(COMMIT)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    capsule = capsules.build(make_capsule(tmp_path, name="phikon@v1"), until="features")
    assert open_store(capsule).facts["encoder"]["revision"] == COMMIT
    # Earlier releases fetched `main` for this name, so their plan must not match.
    assert read_features_plan(capsule)["fixes"] == {"revision": "v1"}
