"""Runs an encoder over images, on a GPU when there is one."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from histodap.compute.arrays import Array, Pixels
from histodap.compute.device import current_device
from histodap.errors import HistodapError
from histodap.features.backbone import Backbone
from histodap.features.backends import Backend, choose_backend
from histodap.features.loading import load_backbone
from histodap.features.preprocessing import Preprocessing
from histodap.features.stain import normalise
from histodap.spec.encoder import Encoder
from histodap.storage.tensors import read_tensors

_loading = threading.Lock()


@dataclass(frozen=True)
class Extractor:
    """Small enough to send to a worker, which loads the network once."""

    encoder: Encoder
    weights: Path
    sha256: str
    finetuned: Path | None = None
    """A file of retrained weights to lay over the published ones."""
    preprocessing: Preprocessing | None = None
    """That of a saved model, which holds whatever the recipe or the hub says by now."""

    def plain_network(self) -> Backbone:
        plain = load_backbone(self.encoder, self.weights)
        plain.preprocessing = self.preprocessing or plain.preprocessing
        if self.finetuned:
            retrained = read_tensors(self.finetuned)
            plain.load_state_dict(
                {name: torch.from_numpy(a) for name, a in retrained.items()}, strict=False
            )
        return plain

    def backend(self) -> Backend:
        with _loading:
            return _backend(self, current_device())

    def __hash__(self) -> int:
        return hash(self.sha256)

    def stained(self, image: Image.Image) -> Image.Image:
        return normalise(image, self.encoder.stain)

    def pixels(self, image: Image.Image, is_resized: bool | None = None) -> Pixels:
        """What the backend gets of an image that has been through `stained`."""
        backend = self.backend()
        is_resized = not backend.resizes if is_resized is None else is_resized
        return np.ascontiguousarray(backend.preprocessing.pixels(image) if is_resized else image)

    def encode(self, pixels: Iterator[Pixels]) -> Array:
        """(images, features) in float32."""
        backend = self.backend()
        batches = iter(lambda: list(islice(pixels, backend.batch_size)), [])
        features = np.concatenate(list(map(backend, batches)))
        if not np.isfinite(features).all():
            raise HistodapError(
                f"{self.encoder.name} gives NaN or infinite features; check its weights"
                + ", or set `gpu_precision: float32`" * (backend.precision == "float16")
            )
        return features


@lru_cache(maxsize=8)
def _backend(extractor: Extractor, device: torch.device) -> Backend:
    encoder = extractor.encoder
    precision = (device.type == "cuda" and encoder.gpu_precision) or encoder.precision
    return choose_backend(extractor.plain_network(), device, precision)
