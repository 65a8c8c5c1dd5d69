"""An encoder: the frozen network that turns a tile into features."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from histodap.spec.recipes import RECIPES, Recipe
from histodap.validation import Name, Sha256, Spec, Text, at_key, shorthand_for

DEFAULT_ENCODER = "resnet50.a1_in1k"
TORCHVISION = "torchvision/"
_HUB_PREFIX = re.compile(r"^(hf[-_]hub:|https://huggingface\.co/|hf\.co/)")

Side = Annotated[int, Field(ge=8, le=4096)]
Precision = Literal["float32", "bfloat16", "float16"]
Deviation = Annotated[float, Field(gt=0, le=1)]
Mean = Annotated[float, Field(ge=0, le=1)]


def hub_id(name: str) -> str | None:
    """`OWNER/REPO`, perhaps with `@REVISION`, however it was copied."""
    address = _HUB_PREFIX.sub("", name).rstrip("/")
    return address if "/" in address and not name.startswith(TORCHVISION) else None


def recipe_of(name: str) -> Recipe | None:
    wanted = (hub_id(name) or name).partition("@")[0].casefold()
    return next((own for key, own in RECIPES.items() if wanted in (key, own.hub.casefold())), None)


class Encoder(Spec):
    """A pretrained network. `encoder: NAME` is short for `encoder: {name: NAME}`."""

    name: Text = DEFAULT_ENCODER
    """A recipe such as `uni`, a timm model, a hub id, or `torchvision/NAME`."""
    weights: Text | None = None
    """A local weights file (safetensors or a PyTorch state dict) to use instead of a download."""
    prefix: Text | None = None
    """Which network to take from a file that holds several, such as `module.encoder_q`."""
    sha256: Sha256 | None = None
    """Pins the weights file."""
    output: Literal["pooled", "map"] = "pooled"
    """`map` flattens the last feature map, as DAPPER does with VGG (25,088 features)."""
    options: dict[str, Text] = {}
    """Arguments for `timm.create_model` that a model's card asks for, such as `init_values`."""
    mean: tuple[Mean, Mean, Mean] | None = None
    """Of red, green and blue, from 0 to 1. By default the recipe's or the model's own."""
    std: tuple[Deviation, Deviation, Deviation] | None = None
    """Their standard deviations."""
    resize: Side | None = None
    """The side to which a tile is resized."""
    crop: Side | None = None
    """The side of the centre that is then kept; with `resize` alone, all of it."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] | None = None
    """Of the resizing."""
    pooling: Literal["model", "class", "mean", "class+mean"] | None = None
    """The network's own output, the class token, the mean patch token, or both joined."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """The arithmetic of the network. TF32 is always off."""
    gpu_precision: Precision | None = None
    """That on a GPU. By default `precision` if it is stated, and else the recipe's."""
    stain: Literal["macenko", "reinhard"] | None = None
    """Normalise each tile's stain to a fixed reference first."""
    adapter_from: Name | None = None
    """An experiment whose trained Adapter is applied on top, for transfer between datasets."""

    @property
    def recipe(self) -> Recipe | None:
        return recipe_of(self.name)

    @property
    def hub(self) -> str | None:
        """`OWNER/REPO`, with `@REVISION` if the name has one."""
        name, separator, revision = self.name.partition("@")
        repository = hub_id(name) or (self.recipe.hub if self.recipe else None)
        return repository and repository + separator + revision.rstrip("/")

    @model_validator(mode="before")
    @classmethod
    def _apply_recipe(cls, data: Any) -> Any:
        if not (isinstance(data, dict) and (recipe := recipe_of(str(data.get("name"))))):
            return data
        keys, stated = recipe.encoder_keys(), {k: v for k, v in data.items() if v is not None}
        if stated.keys() & {"resize", "crop"}:
            del keys["resize"], keys["crop"]
        return keys | {"gpu_precision": stated.get("precision", keys["gpu_precision"])} | stated

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.mean is None) != (self.std is None):
            raise at_key("mean" if self.mean else "std", "state `mean` and `std` together")
        if self.crop and self.resize and self.crop > self.resize:
            raise at_key("crop", "`crop` cannot be larger than `resize`")
        if self.output == "map" and self.pooling not in (None, "model"):
            raise at_key("output", "`output: map` pools nothing; set `pooling: model`")
        return self


EncoderOrName = Annotated[
    Encoder, BeforeValidator(shorthand_for("name"), json_schema_input_type=str | Encoder)
]


class Augmentation(Spec):
    """Extra views of each tile, used for training only."""

    views: Annotated[int, Field(ge=0, le=50)] = 0
    """How many flipped, scaled and cropped views to encode per tile."""
    scale: Annotated[float, Field(gt=0, le=1)] = 0.7
    """The smallest crop, as a share of the tile's side."""
    seed: int = 0
    """Seeds the views."""
