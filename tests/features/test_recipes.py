"""Recipes against their makers' settings, and hub models against their own libraries."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from torchvision import transforms

from histodap import HistodapError
from histodap.features.extract import Extractor
from histodap.features.loading import load_backbone
from histodap.features.timm_models import build_timm
from histodap.features.transformers_models import configuration, wrapped
from histodap.features.weights import find_weights
from histodap.pipeline.graph import Graph
from histodap.spec.encoder import Encoder
from histodap.spec.library import Library
from histodap.storage.capsule import Capsule
from support import capsules
from support.images import PURPLE, texture

TILE = Image.fromarray(texture(256, 256, PURPLE))
IMAGENET, HALF = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), ((0.5,) * 3,) * 2
OPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
MAKERS = [  # with millions of parameters, as the papers give them
    ("uni", "MahmoodLab/UNI", 1024, 303, IMAGENET, 224, "bilinear"),
    ("uni2-h", "hf-hub:MahmoodLab/UNI2-h", 1536, 681, IMAGENET, 224, "bilinear"),
    ("virchow", "paige-ai/Virchow", 2560, 632, IMAGENET, 224, "bicubic"),
    ("virchow2", "https://huggingface.co/paige-ai/Virchow2", 2560, 632, IMAGENET, 224, "bicubic"),
    ("h-optimus-0", "bioptimus/H-optimus-0", 1536, 1135, OPTIMUS, 224, "bilinear"),
    ("h-optimus-1", "bioptimus/H-optimus-1", 1536, 1135, OPTIMUS, 224, "bilinear"),
    ("gigapath", "prov-gigapath/prov-gigapath", 1536, 1135, IMAGENET, 256, "bicubic"),
    ("phikon", "owkin/phikon", 768, 86, IMAGENET, 224, "bilinear"),
    ("phikon-v2", "owkin/phikon-v2", 1024, 303, IMAGENET, 224, "bilinear"),
    ("midnight", "kaiko-ai/midnight", 3072, 1136, HALF, 224, "bilinear"),
]


def features(folder, **settings):
    encoder = Encoder(**settings)
    network = load_backbone(encoder, find_weights(encoder, Capsule(folder))[0])
    return network(
        network.preprocessing.tensor(np.stack([network.preprocessing.pixels(TILE)]), "cpu")
    )


@pytest.mark.parametrize(("name", "hub", "width", "millions", "scaling", "side", "how"), MAKERS)
def test_a_recipe_has_its_makers_shapes_and_preprocessing(
    tmp_path, name, hub, width, millions, scaling, side, how
):
    encoder, weights = Encoder(name=name, weights="w.bin"), tmp_path / "w.bin"
    assert Encoder(name=hub, weights="w.bin") == encoder.model_copy(update={"name": hub})
    assert Encoder.model_validate(encoder.model_dump()) == encoder
    with torch.device("meta"):
        if name.startswith(("phikon", "midnight")):
            model = transformers.AutoModel.from_config(configuration(encoder, weights))
            network = wrapped(model, encoder, weights)
        else:
            network = build_timm(encoder, weights)
        assert network(torch.empty(2, 3, 224, 224)).shape == (2, width)
    assert sum(map(torch.numel, network.parameters())) / 1e6 == pytest.approx(millions, abs=1.5)
    resize = transforms.Resize(side, transforms.InterpolationMode(how))
    steps = [
        resize,
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize(*scaling),
    ]
    found = network.preprocessing.tensor(np.stack([network.preprocessing.pixels(TILE)]), "cpu")
    assert torch.allclose(found[0], transforms.Compose(steps)(TILE), atol=1e-5)


def test_virchow2_leaves_its_registers_out_and_needs_no_network(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("fetched"))
    shape = {"depth": 1, "embed_dim": 160}
    layers = {
        "mlp_layer": timm.layers.SwiGLUPacked,
        "act_layer": torch.nn.SiLU,
        "mlp_ratio": 5.3375,
    }
    model = timm.create_model(
        "vit_huge_patch14_224",
        num_classes=0,
        global_pool="",
        reg_tokens=4,
        init_values=0.5,
        **shape,
        **layers,
    ).eval()
    torch.save(model.state_dict(), tmp_path / "w.bin")
    small = transforms.ToTensor()(TILE.resize((224, 224), Image.Resampling.BICUBIC))
    tokens = model(transforms.Normalize(*IMAGENET)(small)[None])
    options = {key: str(value) for key, value in shape.items()}
    found = features(tmp_path, name="virchow2", weights="w.bin", options=options)
    assert torch.allclose(found, torch.cat([tokens[:, 0], tokens[:, 5:].mean(1)], 1), atol=1e-4)


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "microsoft/resnet-50"])
def test_a_transformers_model_gives_its_own_features(tmp_path, name):
    model = transformers.AutoModel.from_pretrained(name).eval()
    with torch.no_grad():
        inputs = transformers.AutoImageProcessor.from_pretrained(name)(TILE, return_tensors="pt")
        expected = model(**inputs).pooler_output.flatten(1).numpy()
    encoder = Encoder(name=name)
    fast = Extractor(encoder, *find_weights(encoder, Capsule(tmp_path)))
    found = fast.encode(iter([fast.pixels(TILE)]))
    # Its processor resizes with torch, which rounds a few pixels the other way.
    assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)


def test_a_saved_vit_gives_its_class_token_and_is_loaded_whole(tmp_path):
    shape = {"hidden_size": 48, "num_hidden_layers": 1, "intermediate_size": 32}
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**shape)).eval()
    model.save_pretrained(tmp_path)
    small = transforms.ToTensor()(TILE.resize((224, 224), Image.Resampling.BILINEAR))
    expected = model.vit(transforms.Normalize(*IMAGENET)(small)[None]).last_hidden_state[:, 0]
    found = features(tmp_path, name="phikon", weights="model.safetensors")
    assert torch.allclose(found, expected, atol=1e-4)
    with pytest.raises(HistodapError, match="Missing from the file: .*1"):
        features(
            tmp_path, name="phikon", weights="model.safetensors", options={"num_hidden_layers": "2"}
        )
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"auto_map": {"AutoModel": "a.B"}}))
    with pytest.raises(HistodapError, match="own code, which histodap never runs"):
        features(tmp_path, name="lab/model", weights="model.safetensors")


def test_silence_means_no_crop_and_the_spec_has_the_last_word(tmp_path):
    save_file(timm.create_model("test_vit").state_dict(), tmp_path / "w.safetensors")
    stated = {"input_size": [3, 160, 160], "mean": [0.1] * 3, "std": [0.2] * 3}
    config = {"architecture": "test_vit", "pretrained_cfg": stated}
    (tmp_path / "config.json").write_text(json.dumps(config))

    def loaded(**settings):
        encoder = Encoder(name="lab/model", weights="w.safetensors", **settings)
        return load_backbone(encoder, tmp_path / "w.safetensors")

    own = loaded().preprocessing
    assert (own.resize, own.crop, own.mean) == ([160], [160, 160], [0.1] * 3)
    network = loaded(mean=(0, 0, 0), std=(1, 1, 1), resize=128, crop=96, pooling="class+mean")
    assert (network.preprocessing.resize, network.preprocessing.std) == ([128], [1, 1, 1])
    assert network(torch.zeros(1, 3, 96, 96)).shape == (1, 128)


def test_a_recipe_sets_the_tile_size_unless_the_dataset_does(tmp_path):
    source = {"source": {"kind": "synthetic"}}
    experiments = {
        "a": {"dataset": "free", "encoder": "uni"},
        "b": {"dataset": "free", "encoder": "virchow2"},
        "c": {"dataset": "fixed", "encoder": "uni"},
    }
    capsule = capsules.make(
        tmp_path, {"free": source, "fixed": source | {"tiles": {"size": 512}}}, experiments
    )
    stages = Graph(Library(capsule), experiments).stages.values()
    assert [own.settings.tiling.size for own in stages if own.kind == "tiles"] == [256, 224, 512]
