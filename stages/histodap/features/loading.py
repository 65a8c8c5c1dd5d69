"""Loads an encoder's network with whichever library it is for."""

import pickle
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError
from torch import nn

from histodap.errors import HistodapError
from histodap.features.backbone import Backbone
from histodap.features.preprocessing import Preprocessing
from histodap.features.weights import model_config
from histodap.spec.encoder import TORCHVISION, Encoder

_LOADING_ERRORS = (
    RuntimeError,
    OSError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    EOFError,
    SafetensorError,
    pickle.UnpicklingError,
)


def load_backbone(encoder: Encoder, weights: Path) -> Backbone:
    try:
        return _load(encoder, weights).eval().requires_grad_(False)
    except _LOADING_ERRORS as error:
        cause = " ".join(str(error).split())[:500]
        cause = cause if isinstance(error, HistodapError) else f"{type(error).__name__}: {cause}"
        raise HistodapError(
            f"could not load {encoder.name} from {encoder.weights or 'its published weights'} "
            f"({cause}). It must be a timm, transformers or torchvision model, with the `options` "
            "that its model card gives, such as `init_values` for layer scales"
        ) from None


def _load(encoder: Encoder, weights: Path) -> Backbone:
    if encoder.name.startswith(TORCHVISION):
        return _torchvision(encoder, weights)
    if recipe := encoder.recipe:
        is_timm = not recipe.architecture.startswith("transformers/")
    else:
        is_timm = not encoder.hub or "architecture" in model_config(encoder, weights, "config.json")
    if is_timm:
        from histodap.features.timm_models import load_timm

        return load_timm(encoder, weights)
    from histodap.features.transformers_models import load_transformers

    return load_transformers(encoder, weights)


def _torchvision(encoder: Encoder, weights: Path) -> Backbone:
    from torchvision import models

    from histodap.features.checkpoint import load_whole, read_checkpoint

    if encoder.pooling not in (None, "model"):
        raise HistodapError("its `pooling` must be `model`")
    name = encoder.name.removeprefix(TORCHVISION)
    extras = (
        {"transform_input": True, "init_weights": False}
        if name in ("inception_v3", "googlenet")
        else {}
    )
    model = models.get_model(name, weights=None, **extras)
    if name.startswith("squeezenet"):  # its classifier is a convolution
        last = "classifier"
        model.classifier = nn.AdaptiveAvgPool2d(1)
    else:
        last = [path for path, module in model.named_modules() if isinstance(module, nn.Linear)][-1]
        model.set_submodule(last, nn.Identity())
    load_whole(model, read_checkpoint(weights), [last], encoder.prefix)
    own = models.get_model_weights(name).DEFAULT.transforms()
    preprocessing = Preprocessing(
        own.resize_size, own.crop_size * 2, own.interpolation.value, own.mean, own.std
    ).as_stated(encoder)
    return Backbone(model.features if encoder.output == "map" else model, "forward", preprocessing)


def require_working(encoder: Encoder, weights: Path) -> None:
    """Load the network and run it once, so that a bad one stops a study before tiling."""
    network = load_backbone(encoder, weights)
    pixels = network.preprocessing.pixels(Image.new("RGB", (256, 256), "pink"))
    try:
        features = network(network.preprocessing.tensor(np.stack([pixels]), torch.device("cpu")))
    except (*_LOADING_ERRORS, AssertionError) as error:
        raise HistodapError(f"{encoder.name} cannot encode a tile ({error})") from None
    if not features.isfinite().all():
        raise HistodapError(f"{encoder.name} gives NaN or infinite features; check its weights")
