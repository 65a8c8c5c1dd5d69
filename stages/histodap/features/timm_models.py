"""Builds a timm network."""

import json
import sys
from contextlib import suppress
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

import timm
from torch import nn

from histodap.errors import HistodapError
from histodap.features.backbone import Backbone, TokenBackbone
from histodap.features.checkpoint import StateDict, load_whole, read_checkpoint
from histodap.features.preprocessing import Preprocessing
from histodap.features.weights import model_config
from histodap.spec.encoder import Encoder

_CONVERTERS = ("checkpoint_filter_fn", "_filter_fn", "_filter_torchvision_pretrained")


def load_timm(encoder: Encoder, weights: Path) -> Backbone:
    network = build_timm(encoder, weights)
    model: Any = network.model
    classifiers = model.pretrained_cfg.get("classifier") or ()
    # A few of timm's own files keep layers that its architecture has since dropped.
    is_timms = encoder.hub is None or encoder.hub.startswith("timm/")
    load_whole(
        model,
        read_checkpoint(weights),
        [classifiers] if isinstance(classifiers, str) else classifiers,
        encoder.prefix,
        partial(_in_timms_layout, model),
        allow_unused=is_timms and not (encoder.weights or encoder.options),
    )
    return network


def build_timm(encoder: Encoder, weights: Path) -> Backbone:
    """With random weights. `weights` only says where a configuration may lie."""
    name, options, stated = encoder.name, dict[str, Any](), dict[str, Any]()
    if recipe := encoder.recipe:
        name, options = recipe.architecture, recipe.options
    elif encoder.hub:
        config = model_config(encoder, weights, "config.json")
        name, options = config["architecture"], config.get("model_args", {})
        stated = config.get("pretrained_cfg", config)
    options = options | {key: _parsed(text) for key, text in encoder.options.items()}
    options = {key: _layer(own) if key.endswith("_layer") else own for key, own in options.items()}
    known = {key: stated[key] for key in stated.keys() & vars(timm.models.PretrainedCfg()).keys()}
    side = encoder.crop or encoder.resize
    if side and (timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()).fixed_input_size:
        options = {"img_size": side} | options
    model = timm.create_model(
        name, pretrained_cfg_overlay=known or None, **options | {"num_classes": 0}
    )

    data = timm.data.resolve_model_data_config(model)
    crop = [options["img_size"]] * 2 if "img_size" in options else list(data["input_size"][1:])
    # timm would crop an eighth where a configuration says nothing.
    kept = 1.0 if stated and not stated.get("crop_pct") else data["crop_pct"]
    resize = [int(side / kept) for side in crop]
    if data["crop_mode"] != "squash" and crop[0] == crop[1]:
        resize = resize[:1]
    own = Preprocessing(resize, crop, data["interpolation"], [*data["mean"]], [*data["std"]])
    preprocessing = own.as_stated(encoder)
    if encoder.pooling in (None, "model"):
        method = "forward_features" if encoder.output == "map" else "forward"
        return Backbone(model, method, preprocessing)
    if not hasattr(model, "num_prefix_tokens"):
        raise HistodapError("it has no tokens to pool, so its `pooling` must be `model`")
    return TokenBackbone(model, encoder.pooling, model.num_prefix_tokens, preprocessing)


def _in_timms_layout(model: nn.Module, state: StateDict) -> StateDict:
    """Through the converter of the model's family, which also resizes position embeddings."""
    family = vars(sys.modules[type(model).__module__])
    for name in _CONVERTERS:
        # A converter assumes its family's keys, and these may be anything.
        with suppress(LookupError, TypeError, AttributeError, AssertionError):
            takes_model = len(signature(family[name]).parameters) > 1
            return dict(
                family[name](dict(state), model) if takes_model else family[name](dict(state))
            )
    return state


def _layer(name: str) -> Any:
    name = name.rpartition(".")[2]
    return getattr(timm.layers, name, None) or getattr(nn, name, name)


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text.lower())
    return text
