"""Builds a network of the transformers library, from that library's own code alone."""

import json
from collections.abc import Mapping
from contextlib import suppress
from inspect import signature
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from histodap.errors import HistodapError, format_list
from histodap.features.backbone import Backbone, TokenBackbone
from histodap.features.checkpoint import read_checkpoint
from histodap.features.preprocessing import Preprocessing
from histodap.features.weights import model_config
from histodap.spec.encoder import Encoder

_CLASSIFIERS = ("classifier.", "pooler.", "cls_classifier.", "distillation_classifier.")


class _Tokens(TokenBackbone):
    def tokens(self, batch: torch.Tensor) -> Any:
        return self.model(pixel_values=batch).last_hidden_state


class _Pooled(Backbone):
    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return torch.flatten(self.model(pixel_values=batch).pooler_output, 1)


def configuration(encoder: Encoder, weights: Path) -> Any:
    """The file that came with the weights, or without one the recipe's."""
    stated, recipe = model_config(encoder, weights, "config.json"), encoder.recipe
    if recipe and "model_type" not in stated:
        stated = {"model_type": recipe.architecture.partition("/")[2], **recipe.options}
    if "auto_map" in stated or stated.get("model_type") not in transformers.CONFIG_MAPPING:
        raise HistodapError(
            "it needs its repository's own code, which histodap never runs; extract its features "
            "elsewhere, and list the feature files"
        )
    for key, text in encoder.options.items():
        stated[key] = text
        with suppress(ValueError):
            stated[key] = json.loads(text.lower())
    config = transformers.CONFIG_MAPPING[stated["model_type"]].from_dict(stated)
    return getattr(config, "vision_config", config)  # of a model that also reads text


def load_transformers(encoder: Encoder, weights: Path) -> Backbone:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config, state = configuration(encoder, weights), read_checkpoint(weights)
    if encoder.prefix:
        prefix = f"{encoder.prefix.rstrip('.')}."
        state = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
    kind = transformers.MODEL_MAPPING[type(config)]
    if kind.main_input_name != "pixel_values":
        raise HistodapError("it does not take images")
    model, found = kind.from_pretrained(
        None,
        config=config,
        state_dict=state,
        dtype=torch.float32,
        attn_implementation="sdpa" if kind._supports_sdpa else "eager",
        output_loading_info=True,
        **without_pooler(kind, config),
    )
    missing = [key for key in found["missing_keys"] if not key.endswith("mask_token")]
    # Other parts, such as a decoder, may be left over, but no part of a layer that is there.
    parts = tuple(f"{name}." for name, _ in model.named_children())
    unused = [key for key in found["unexpected_keys"] if key.startswith(parts)]
    if missing or (unused := [key for key in unused if not key.startswith(_CLASSIFIERS)]):
        raise HistodapError(
            f"the keys do not match. Missing from the file: "
            f"{format_list(sorted(missing), 3) or 'none'}. Not in the network: "
            f"{format_list(sorted(unused), 3) or 'none'}"
        )
    return wrapped(model, encoder, weights)


def without_pooler(kind: Any, config: Any) -> dict[str, bool]:
    """ViT's pooler is a dense layer that published weights leave random."""
    is_dense = config.model_type in ("vit", "deit")
    has_option = "add_pooling_layer" in signature(kind.__init__).parameters
    return {"add_pooling_layer": False} if is_dense and has_option else {}


def wrapped(model: Any, encoder: Encoder, weights: Path) -> Backbone:
    stated = {} if encoder.recipe else model_config(encoder, weights, "preprocessor_config.json")
    if not (encoder.mean or "image_mean" in stated or stated.get("do_normalize") is False):
        raise HistodapError("its preprocessing is unknown; state its `mean` and `std`")
    preprocessing = _preprocessing(stated, model.config).as_stated(encoder)
    embeddings = getattr(model, "embeddings", None)
    prefix = sum(hasattr(embeddings, name) for name in ("cls_token", "distillation_token"))
    prefix += getattr(model.config, "num_register_tokens", 0)
    if encoder.pooling not in (None, "model"):
        return _Tokens(model, encoder.pooling, prefix, preprocessing)
    if encoder.output == "map":
        raise HistodapError("`output: map` is for timm and torchvision")
    if prefix and getattr(model, "pooler", None) is None:
        return _Tokens(model, "class", prefix, preprocessing)
    return _Pooled(model, "forward", preprocessing)


def _preprocessing(stated: Mapping[str, Any], config: Any) -> Preprocessing:
    """From a processor's settings. What does not speak of cropping is not cropped."""

    def sides(size: Any) -> list[int]:
        if isinstance(size, int):
            return [size] * 2
        return (
            [size["shortest_edge"]] if "shortest_edge" in size else [size["height"], size["width"]]
        )

    resize = sides(stated.get("size") or getattr(config, "image_size", 224))
    crop = (resize * 2)[:2]
    if stated.get("do_center_crop") and stated.get("crop_size"):
        crop = sides(stated["crop_size"])
    elif stated.get("crop_pct") and crop[0] < 384:  # ConvNeXt's processor, which ResNets share
        resize = [int(crop[0] / stated["crop_pct"])]
    interpolation = Image.Resampling(stated.get("resample", Image.Resampling.BILINEAR)).name.lower()
    is_normalised = stated.get("do_normalize", True) and "image_mean" in stated
    mean, std = (
        (stated["image_mean"], stated["image_std"]) if is_normalised else ([0.0] * 3, [1.0] * 3)
    )
    return Preprocessing(resize, crop, interpolation, mean, std)
