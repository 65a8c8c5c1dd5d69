"""Pathology encoders as their makers run them, in the keys of an encoder spec.

All take tiles at 0.5 µm/px.
"""

from dataclasses import dataclass, field
from typing import Any

RECIPE_MPP = 0.5


@dataclass(frozen=True)
class Recipe:
    hub: str
    architecture: str
    """A timm model, or `transformers/` and a model type."""
    options: dict[str, Any]
    tile_size: int
    settings: dict[str, Any] = field(default_factory=dict)
    """Where it departs from `_USUAL`."""

    def encoder_keys(self) -> dict[str, Any]:
        return _USUAL | self.settings


_USUAL = {
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
    "resize": 224,
    "crop": 224,
    "interpolation": "bilinear",
    "pooling": "class",
    "gpu_precision": "float16",
}
_TIMM = {"img_size": 224, "init_values": 1e-5}
_SWIGLU = {"mlp_layer": "SwiGLUPacked", "act_layer": "SiLU"}
_GIANT = {"embed_dim": 1536, "num_heads": 24, "mlp_ratio": 5.33334}
_VIRCHOW = _TIMM | _SWIGLU | {"mlp_ratio": 5.3375, "global_pool": ""}
_VIRCHOW_INPUT = {"interpolation": "bicubic", "pooling": "class+mean"}
_OPTIMUS_INPUT = {"mean": (0.707223, 0.578729, 0.703617), "std": (0.211883, 0.230117, 0.177517)}
_DINOV2_LARGE = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16}
_DINOV2_GIANT = {"hidden_size": 1536, "num_hidden_layers": 40, "num_attention_heads": 24}

RECIPES = {
    "uni": Recipe("MahmoodLab/UNI", "vit_large_patch16_224", _TIMM, 256),
    "uni2-h": Recipe(
        "MahmoodLab/UNI2-h",
        "vit_giant_patch14_224",
        _TIMM | _GIANT | _SWIGLU | {"depth": 24, "no_embed_class": True, "reg_tokens": 8},
        256,
        {"gpu_precision": "bfloat16"},
    ),
    "virchow": Recipe("paige-ai/Virchow", "vit_huge_patch14_224", _VIRCHOW, 224, _VIRCHOW_INPUT),
    "virchow2": Recipe(
        "paige-ai/Virchow2",
        "vit_huge_patch14_224",
        _VIRCHOW | {"reg_tokens": 4},
        224,
        _VIRCHOW_INPUT,
    ),
    "h-optimus-0": Recipe(
        "bioptimus/H-optimus-0", "vit_giant_patch14_reg4_dinov2", _TIMM, 224, _OPTIMUS_INPUT
    ),
    "h-optimus-1": Recipe(
        "bioptimus/H-optimus-1", "vit_giant_patch14_reg4_dinov2", _TIMM, 224, _OPTIMUS_INPUT
    ),
    "gigapath": Recipe(
        "prov-gigapath/prov-gigapath",
        "vit_giant_patch14_dinov2",
        _TIMM | _GIANT | {"patch_size": 16, "depth": 40},
        256,
        {"resize": 256, "interpolation": "bicubic"},
    ),
    "phikon": Recipe(
        "owkin/phikon",
        "transformers/vit",
        {"layer_norm_eps": 1e-6},
        224,
        {"gpu_precision": "float32"},
    ),
    "phikon-v2": Recipe(
        "owkin/phikon-v2",
        "transformers/dinov2",
        _DINOV2_LARGE | {"patch_size": 16, "image_size": 224},
        224,
        {"gpu_precision": "float32"},
    ),
    "midnight": Recipe(
        "kaiko-ai/midnight",
        "transformers/dinov2",
        _DINOV2_GIANT | {"patch_size": 14, "image_size": 518, "use_swiglu_ffn": True},
        224,
        {"mean": (0.5,) * 3, "std": (0.5,) * 3, "pooling": "class+mean"},
    ),
}
