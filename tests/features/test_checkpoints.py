"""The weights that run are the ones that provenance names, or the study stops before tiling."""

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.numpy import load_file

from histodap import HistodapError
from support import capsules, images
from support.capsules import QUICK, cli, table_source


def state_of(name, seed=0, **options):
    torch.manual_seed(seed)
    return timm.create_model(name, **options).state_dict()


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def study(folder, checkpoint, **encoder):
    torch.save(checkpoint, folder / "weights.pth")
    experiment = QUICK | {"dataset": "main"}
    experiment["encoder"] = {
        "name": "test_vit.r160_in1k",
        "weights": str(folder / "weights.pth"),
    } | encoder
    dataset = table_source(images.tile_table(folder, 6, 1))
    return capsules.make(folder / "c", {"main": dataset}, {"main": experiment})


def assert_features_are_from(capsule, model):
    capsules.build(capsule, until="features")
    [shard] = capsule.features("main").glob("*/shards/*")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    model.reset_classifier(0)
    tile = Image.open(capsule.root.parent / "t0-0.png")
    expected = model.eval()(transform(tile)[None]).detach().numpy()[0]
    found = load_file(shard)["features"][0, 0]
    assert np.linalg.norm(found - expected) < 1e-3 * np.linalg.norm(expected)


VIT, OTHER = state_of("test_vit"), state_of("test_vit", 1)
TWO_NETWORKS = under("module.encoder_q.", VIT) | under("module.encoder_k.", OTHER)


@pytest.mark.parametrize(
    ("checkpoint", "encoder"),
    [
        ({"state_dict": under("module.encoder_q.", VIT), "epoch": 3}, {}),
        (under("backbone.", VIT) | {"head.mlp.0.weight": torch.ones(2)}, {}),
        ({"teacher": under("backbone.", VIT)}, {}),
        (TWO_NETWORKS, {"prefix": "module.encoder_q"}),
    ],
)
def test_a_wrappers_prefix_is_stripped(tmp_path, checkpoint, encoder):
    model = timm.create_model("test_vit")
    model.load_state_dict(VIT)
    assert_features_are_from(study(tmp_path, checkpoint, **encoder), model)


def test_local_weights_replace_those_of_a_hub_name(tmp_path):
    model = timm.create_model("resnet18.a1_in1k")
    capsule = study(tmp_path, model.state_dict(), name="hf-hub:timm/resnet18.a1_in1k")
    assert_features_are_from(capsule, model)


@pytest.mark.parametrize(
    ("checkpoint", "encoder", "message"),
    [
        ({"x": 0}, {}, "Missing from the file: blocks.0"),
        (dict(list(VIT.items())[1:]), {}, "Missing from the file: cls_token"),
        (state_of("test_vit", init_values=1e-5), {}, "Not in the network: blocks.0.ls1.gamma"),
        (TWO_NETWORKS, {}, "several networks.*`prefix`"),
        (VIT | {"norm.bias": VIT["norm.bias"] * np.nan}, {}, "NaN or infinite"),
        (VIT, {"name": "test_vit.r160_in1kk"}, "did you mean 'test_vit.r160_in1k'"),
        (VIT, {"name": "test_vit"}, "preprocessing .* is unknown"),
    ],
)
def test_a_bad_encoder_stops_check_and_the_start_of_a_run(tmp_path, checkpoint, encoder, message):
    capsule = study(tmp_path, checkpoint, **encoder)
    assert cli(capsule, "check")[0] == 1
    with pytest.raises(HistodapError, match=rf"main.yaml:\d+: .*{message}"):
        capsules.build(capsule)
    assert not capsule.tiles("main").exists()
