import hashlib

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from skimage.color import rgb2lab

from histodap import HistodapError
from histodap.features import stain
from histodap.features.augment import views_of
from histodap.features.backbone import Backbone
from histodap.features.backends import (
    TOLERANCE,
    OpenVinoBackend,
    TorchBackend,
    _cpu_has_bfloat16,
    choose_backend,
)
from histodap.features.extract import Extractor
from histodap.features.finetune import last_blocks
from histodap.features.gpu_backend import GpuBackend
from histodap.features.loading import load_backbone
from histodap.features.preprocessing import Preprocessing
from histodap.features.weights import find_weights
from histodap.spec.encoder import Augmentation, Encoder
from histodap.storage.capsule import Capsule
from support.capsules import ROOT, local_encoder, shell
from support.images import PURPLE, texture

CPU = torch.device("cpu")
TILES = [Image.fromarray(texture(150, 150)), Image.fromarray(texture(260, 300, PURPLE))]


def extractor(**settings):
    encoder = Encoder(**settings)
    return Extractor(encoder, *find_weights(encoder, Capsule(ROOT)))


def encoded(fast):
    return fast.encode(map(fast.pixels, TILES))


def plainly(model, transform):
    with torch.no_grad():
        return model(torch.stack([transform(tile) for tile in TILES])).flatten(1).numpy()


def assert_close(found, expected, tolerance=1e-4):
    assert found.shape == expected.shape
    assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("name", "width"),
    [
        ("resnet18.a1_in1k", 512),
        pytest.param("inception_v3.tv_in1k", 2048, marks=pytest.mark.slow),
        pytest.param("vit_small_patch16_224.dino", 384, marks=pytest.mark.slow),
    ],
)
def test_the_fast_path_gives_the_pretrained_networks_own_features(name, width):
    model = timm.create_model(name, pretrained=True, num_classes=0).eval()
    expected = plainly(
        model, timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    )
    fast = extractor(name=name)
    assert_close(encoded(fast), expected)
    assert (
        expected.shape[1] == width
        and fast.sha256 == hashlib.sha256(fast.weights.read_bytes()).hexdigest()
    )
    assert torch.cuda.is_available() or isinstance(fast.backend(), OpenVinoBackend)


@pytest.mark.parametrize(
    ("name", "output", "width"),
    [
        ("test_vit", "pooled", 64),
        pytest.param("vgg19_bn", "map", 25_088, marks=pytest.mark.slow),
        pytest.param("resnet152", "pooled", 2048, marks=pytest.mark.slow),
    ],
)
def test_timm_architectures_from_a_local_file(tmp_path, name, output, width):
    spec = local_encoder(name, tmp_path)
    model = timm.create_model(name, checkpoint_path=spec["weights"]).eval()
    model.reset_classifier(0)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    found = encoded(extractor(**spec, output=output))
    (tmp_path / f"{name}.safetensors").unlink()
    assert_close(found, plainly(model.forward_features if output == "map" else model, transform))
    assert found.shape[1] == width


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_openvino_converts_both_kinds_of_network_in_both_precisions(
    tmp_path, monkeypatch, name, precision
):
    # On a CPU without bfloat16, OpenVINO takes the same conversion and computes in float32.
    monkeypatch.setattr("histodap.features.backends._cpu_has_bfloat16", lambda: True)
    encoder = extractor(**local_encoder(name, tmp_path))
    backend = choose_backend(encoder.plain_network(), CPU, precision)
    assert isinstance(backend, OpenVinoBackend)
    pixels = [backend.preprocessing.pixels(tile) for tile in TILES]
    expected = TorchBackend(encoder.plain_network(), "float32")(pixels)
    actual = np.concatenate([backend([tile]) for tile in pixels])
    assert_close(actual, expected, TOLERANCE[precision])


def test_torchvision_from_a_state_dict(tmp_path):
    model = torchvision.models.resnet18().eval()
    torch.save(model.state_dict(), tmp_path / "w.pth")
    model.fc = torch.nn.Identity()
    found = encoded(extractor(name="torchvision/resnet18", weights=str(tmp_path / "w.pth")))
    assert_close(found, plainly(model, torchvision.models.ResNet18_Weights.DEFAULT.transforms()))


def test_bfloat16_is_close_but_not_the_same(tiny_encoder):
    full, half = (encoded(extractor(**tiny_encoder, precision=p)) for p in ("float32", "bfloat16"))
    assert_close(half, full, 0.05)
    assert not np.array_equal(half, full)


@pytest.mark.slow
def test_openvino_is_kept_where_bfloat16_rounds_as_much_in_torch():
    if not _cpu_has_bfloat16():
        pytest.skip("this CPU lacks bfloat16")
    model = timm.create_model("resnet50.a1_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    fast = choose_backend(extractor(name="resnet50.a1_in1k").plain_network(), CPU, "bfloat16")
    assert isinstance(fast, OpenVinoBackend)
    found = np.concatenate([fast([fast.preprocessing.pixels(tile)]) for tile in TILES])
    assert_close(found, plainly(model, transform), 0.15)


class Branching(torch.nn.Module):
    def forward(self, batch):
        return batch.mean(dim=(2, 3)) * (2 if batch.mean() > 0.4 else 1)


class Unconvertible(torch.nn.Module):
    def forward(self, batch):
        return torch.special.bessel_j0(batch).mean(dim=(2, 3))


@pytest.mark.parametrize("model", [Branching(), Unconvertible()])
def test_plain_torch_runs_what_openvino_cannot(model, capsys):
    plain = Backbone(model, "forward", Preprocessing([8], [8, 8], "bilinear", [0] * 3, [1] * 3))
    dark = np.full((1, 8, 8, 3), 20, np.uint8)
    found = choose_backend(plain, CPU, "float32")(dark)
    assert_close(found, plain(plain.preprocessing.tensor(dark, CPU)).numpy())
    assert "runs in plain torch" in capsys.readouterr().err


OPENS_NO_SOCKET = """
import sys
sys.addaudithook(lambda event, _: event.startswith("socket.") and print("used the network"))
from histodap.features.backends import _import_openvino
_import_openvino()
print(sys.modules["openvino.tools.ovc"].telemetry.__module__)
"""


def test_openvino_sends_no_telemetry(tmp_path):
    output = shell(tmp_path, "python", "-c", OPENS_NO_SOCKET, HOME=str(tmp_path), CI="")
    assert output.split() == ["openvino.tools.ovc.telemetry_stub"]
    assert not list(tmp_path.glob("intel"))


def test_wrong_or_missing_weights_are_errors(tmp_path, tiny_encoder):
    for settings, message in [
        ({"name": "resnet18", "weights": tiny_encoder["weights"]}, "could not load resnet18"),
        ({"name": "resnet18", "weights": str(tmp_path / "none")}, "no weights file"),
        (tiny_encoder | {"sha256": "0" * 64}, "not the pinned"),
        ({"name": "resnet50.a1_in1kk"}, "did you mean 'resnet50.a1_in1k'"),
    ]:
        with pytest.raises(HistodapError, match=message):
            encoded(extractor(**settings))


def test_a_gated_model_says_how_to_get_access(tmp_path, server):
    server.faults["lab/model/resolve/main/model.safetensors"] = [403] * 5
    server.extra_headers = {"X-Error-Code": "GatedRepo"}
    code = (
        "from histodap.features.weights import _hub_file; from histodap import HistodapError\n"
        "try: _hub_file('lab/model', ['model.safetensors'])\n"
        "except HistodapError as error: print(error)"
    )
    variables = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path)}
    variables["HF_HUB_ETAG_TIMEOUT"] = str(2**31)  # more than the HTTP client accepts
    assert "is gated: ask for access" in shell(tmp_path, "python", "-c", code, **variables)


def test_the_batch_backs_off_when_memory_runs_out(monkeypatch, tiny_encoder):
    fast, forward = extractor(**tiny_encoder), Backbone.forward
    backend, pixels = (
        GpuBackend(fast.plain_network(), CPU, "float32"),
        list(map(fast.pixels, TILES)),
    )
    expected = backend(pixels * 3)

    def cramped(network, batch):
        if len(batch) > room:
            raise torch.OutOfMemoryError
        return forward(network, batch)

    monkeypatch.setattr(Backbone, "forward", cramped)
    room = 1
    assert_close(backend(pixels * 3), expected)
    room = 0
    with pytest.raises(HistodapError, match="too little free memory for one tile"):
        backend(pixels)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_is_repeatable_and_matches_the_cpu(tiny_encoder):
    fast = extractor(**tiny_encoder)
    plain = load_backbone(fast.encoder, fast.weights)
    expected = plain(
        plain.preprocessing.tensor(np.stack([plain.preprocessing.pixels(t) for t in TILES]), "cpu")
    )
    assert np.array_equal(encoded(fast), encoded(fast)) and torch.cuda.max_memory_allocated() > 0
    assert_close(encoded(fast), expected.numpy(), 0.03)


def test_the_last_blocks_are_the_last_blocks():
    for model, blocks, expected in [
        (timm.create_model("resnet18", num_classes=0), 2, {"layer4.0", "layer4.1"}),
        (timm.create_model("test_vit", num_classes=0), 1, {"blocks.5", "norm.weight", "norm.bias"}),
        (
            torchvision.models.squeezenet1_1().features,
            1,
            {"12.squeeze", "12.expand1x1", "12.expand3x3"},
        ),
    ]:
        names = last_blocks(Backbone(model, "forward", None), blocks)
        assert {".".join(name.split(".")[1:3]) for name in names} == expected


def test_views_are_seeded_flipped_crops():
    ramp = Image.fromarray(
        np.dstack([*np.indices((100, 100)), np.zeros((100, 100))]).astype(np.uint8)
    )
    views = [np.asarray(view).astype(int) for view in views_of("t", ramp, Augmentation(views=24))]
    assert {(v[1, 0, 0] - v[0, 0, 0], v[0, 1, 1] - v[0, 0, 1]) for v in views} == {
        (1, 1),
        (1, -1),
        (-1, 1),
        (-1, -1),
    }
    assert 70 <= min(map(len, views)) < max(map(len, views)) <= 100
    assert np.array_equal(next(views_of("t", ramp, Augmentation(views=1))), views[0])


def stained_with(stains, strength):
    amounts = np.random.default_rng(0).gamma(0.8, 0.5, (64, 64, 2)) * strength
    return Image.fromarray(
        (256 * np.exp(-amounts @ np.array(stains)) - 1).clip(0).round().astype(np.uint8)
    )


@pytest.mark.parametrize("method", ["macenko", "reinhard"])
def test_normalising_brings_two_labs_together_and_leaves_glass(method):
    labs = [
        stained_with([[0.65, 0.7, 0.29], [0.07, 0.99, 0.11]], 1.3),
        stained_with([[0.5, 0.75, 0.43], [0.25, 0.85, 0.46]], 0.8),
    ]
    before, after = (
        [rgb2lab(np.asarray(stain.normalise(lab, how))) for lab in labs] for how in (None, method)
    )
    assert np.abs(after[0] - after[1]).mean() < 0.35 * np.abs(before[0] - before[1]).mean()
    blank = Image.new("RGB", (32, 32), (240, 240, 240))
    assert stain.normalise(blank, method) is blank


def test_a_hub_address_gives_the_same_features_as_the_timm_name():
    by_name, by_address = (extractor(name=f"{hub}resnet18.a1_in1k") for hub in ("", "timm/"))
    assert np.array_equal(encoded(by_name), encoded(by_address))
