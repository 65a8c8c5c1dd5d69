"""What encoding a study's tiles will cost on this machine."""

import time

import numpy as np

from histodap.compute.device import current_device, device_name
from histodap.compute.parallel import on_one_core, worker_count
from histodap.features.extract import Extractor
from histodap.features.weights import find_weights
from histodap.spec.dataset import Tiling
from histodap.spec.encoder import Encoder
from histodap.storage.capsule import Capsule

_COORDINATE_BYTES = 100


def estimate_encoding(
    capsule: Capsule, encoder: Encoder, views: int, tiles: int, tiling: Tiling | None
) -> str:
    """From timing the network on one batch. `tiling` is None for ready-made tiles."""
    seconds, width = on_one_core(_time_a_tile, Extractor(encoder, *find_weights(encoder, capsule)))
    images, device = tiles * (1 + views), current_device()
    minutes = images * seconds / (worker_count() if device.type == "cpu" else 1) / 60
    stored = 3 * tiling.size**2 if tiling and tiling.per_slide else _COORDINATE_BYTES
    gigabytes = 2 * (tiles * stored + 4 * images * width) / 1e9  # DVC keeps a second copy
    duration = f"{minutes / 60:,.1f} hours" if minutes > 120 else f"{max(1, round(minutes))} min"
    return (
        f"{encoder.name}: {tiles:,} tiles, about {duration} on {device_name(device)} plus the time "
        f"to read them, and up to {max(gigabytes, 0.01):,.2f} GB of disk"
    )


def _time_a_tile(extractor: Extractor) -> tuple[float, int]:
    backend = extractor.backend()
    batch = list(np.zeros((backend.batch_size, *backend.preprocessing.crop, 3), np.uint8))
    backend(batch)
    started = time.perf_counter()
    width = backend(batch).shape[1]
    return (time.perf_counter() - started) / len(batch), width
