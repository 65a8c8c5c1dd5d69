"""Finds an encoder's weights file. Missing weights are an error, never a random network."""

import json
from collections.abc import Sequence
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any

from histodap.errors import HistodapError, suggest
from histodap.spec.encoder import TORCHVISION, Encoder
from histodap.spec.recipes import RECIPES
from histodap.storage.capsule import Capsule
from histodap.storage.checksums import cached_digests
from histodap.storage.files import display_path

_MAX_TIMEOUT_SECONDS = 86_400
_LOCAL_ADVICE = "or download it elsewhere and give the file as the encoder's `weights`"


def find_weights(encoder: Encoder, capsule: Capsule) -> tuple[Path, str]:
    """The file, downloaded if need be, and its SHA-256."""
    require_known(encoder)
    if encoder.weights:
        path = capsule.resolve(encoder.weights)
        if not path.is_file():
            raise HistodapError(f"encoder {encoder.name}: no weights file {display_path(path)}")
    elif encoder.name.startswith(TORCHVISION):
        path = _from_torchvision(encoder.name.removeprefix(TORCHVISION))
    else:
        path = _from_hub(encoder)
    sha256 = cached_digests([path], capsule.checksum_cache)[path]
    if encoder.sha256 not in (None, sha256):
        raise HistodapError(
            f"the weights of {encoder.name} have sha256 {sha256}, not the pinned {encoder.sha256}"
        )
    return path, sha256


def local_weights(capsule: Capsule, written: str | None) -> str | None:
    """The checksum of an encoder's `weights`, if it has any."""
    if written is None:
        return None
    path = capsule.resolve(written)
    if not path.is_file():
        raise HistodapError(f"no weights file {display_path(path)}")
    return cached_digests([path], capsule.checksum_cache)[path]


def require_known(encoder: Encoder) -> None:
    if encoder.hub:
        return
    import timm
    from torchvision import models

    known = [*RECIPES, *timm.list_models(), *timm.list_pretrained()]
    known += [TORCHVISION + model for model in models.list_models(models)]
    if encoder.name not in known:
        hint = suggest(encoder.name, known)
        others = f"use a timm name, a hub id, torchvision/NAME or one of {', '.join(RECIPES)}"
        raise HistodapError(
            f"unknown encoder {encoder.name!r}; {hint if hint.startswith('did') else others}"
        )


def require_preprocessing(encoder: Encoder) -> None:
    """An architecture's name does not say how a file's weights were trained."""
    names_weights = encoder.hub or "." in encoder.name
    if encoder.weights and not (names_weights or encoder.mean):
        raise HistodapError(
            f"the preprocessing of {encoder.weights} is unknown. State the encoder's `mean` and "
            "`std`, and any `resize`, `crop` and `pooling`, as its makers give them; or name the "
            "model whose preprocessing it shares, such as `uni` or `resnet50.a1_in1k`"
        )


def model_config(encoder: Encoder, weights: Path, name: str) -> dict[str, Any]:
    """A hub model's JSON file: the one beside local weights, or else the hub's. Empty if none."""
    path: Path | None = weights.with_name(name)
    if not (encoder.weights and weights.with_name(name).is_file()):
        # A recipe with local weights needs no network.
        is_settled = encoder.weights and encoder.recipe
        address = encoder.hub
        if address and (commit := get_hub_commit(encoder, weights)):
            address = f"{address.partition('@')[0]}@{commit}"  # the branch may have moved since
        path = None if is_settled or not address else _hub_file(address, [name])
    return dict(json.loads(path.read_bytes())) if path else {}


def get_hub_commit(encoder: Encoder, weights: Path) -> str | None:
    """The commit of downloaded weights, which the hub's cache stores in `snapshots/COMMIT/`."""
    if encoder.weights or weights.parent.parent.name != "snapshots":
        return None
    return weights.parent.name


def get_fallback_epsilon(encoder: Encoder, weights: Path) -> float | None:
    """The recipe's LayerNorm epsilon, if neither a config.json nor `options` replaces it.

    Earlier releases used 1e-12 instead, so this tells their features from correct ones.
    """
    epsilon: float | None = encoder.recipe.options.get("layer_norm_eps") if encoder.recipe else None
    if epsilon is None or not encoder.weights or "layer_norm_eps" in encoder.options:
        return None
    return None if "model_type" in model_config(encoder, weights, "config.json") else epsilon


def _from_torchvision(name: str) -> Path:
    import torch
    from torchvision import models

    url: str = models.get_model_weights(name).DEFAULT.url
    path = Path(torch.hub.get_dir()) / "checkpoints" / url.rpartition("/")[2]
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(path), path.stem.rpartition("-")[2])
        except (OSError, RuntimeError, HTTPException) as error:
            raise HistodapError(
                f"could not download {url} ({error}); try again, {_LOCAL_ADVICE}"
            ) from None
    return path


def _from_hub(encoder: Encoder) -> Path:
    files, address = ["model.safetensors", "pytorch_model.bin"], encoder.hub
    if not address:
        import timm

        config = timm.get_pretrained_cfg(encoder.name)
        if not (config and config.hf_hub_id):
            raise HistodapError(f"timm has no weights for {encoder.name}; give a file as `weights`")
        address = config.hf_hub_id
        if config.hf_hub_filename:
            files = ["open_clip_model.safetensors", config.hf_hub_filename]
    if not (path := _hub_file(address, files)):
        raise HistodapError(f"{address} has neither {' nor '.join(files)}; {_LOCAL_ADVICE}")
    return path


def _hub_file(address: str, files: Sequence[str]) -> Path | None:
    """The first of these that the repository has."""
    from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

    # The hub's HTTP client raises OverflowError on a timeout of more than 24 days.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    repository, _, revision = address.partition("@")
    try:
        for file in files:
            if isinstance(
                cached := try_to_load_from_cache(repository, file, revision=revision or None), str
            ):
                return Path(cached)
        for file in files:
            with suppress(errors.RemoteEntryNotFoundError):
                return Path(hf_hub_download(repository, file, revision=revision or None))
        return None
    except errors.GatedRepoError as error:
        raise HistodapError(
            f"{repository} is gated: ask for access at https://huggingface.co/{repository}, "
            f"then log in with `hf auth login` or set HF_TOKEN; {_LOCAL_ADVICE} "
            f"({_describe_hub_error(error)})"
        ) from None
    except Exception as error:  # the hub's HTTP and Xet clients share no exception class
        raise HistodapError(
            f"could not get the weights of {address} ({_describe_hub_error(error)}). "
            f"Check the name, the network and your access (`hf auth login`), {_LOCAL_ADVICE}"
        ) from None


def _describe_hub_error(error: BaseException) -> str:
    from huggingface_hub import errors

    from histodap.datasets.fetch import describe_response

    # The hub reports a 403 or a failed connection as a file that its cache lacks.
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, errors.HfHubHTTPError):
        return describe_response(error.response.status_code, error.server_message or "")
    return str(error).strip().partition("\n")[0] or type(error).__name__
