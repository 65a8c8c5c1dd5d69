"""An encoder alone, on all cores, beside the plain timm network.

python benchmarks/encoder.py [NAME...] [--tiles 160] [--precision bfloat16]
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch

from histodap.compute.hardware import cpu_name
from histodap.compute.parallel import parallel_map, worker_count
from histodap.features.extract import Extractor
from histodap.features.weights import find_weights
from histodap.spec.encoder import Encoder
from histodap.storage.capsule import Capsule


def measure(name, count, precision):
    encoder = Encoder(name=name, precision=precision)
    extractor = Extractor(encoder, *find_weights(encoder, Capsule(Path())))
    plain = extractor.plain_network()
    shape = (count, *plain.preprocessing.crop, 3)
    tiles = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    extractor.backend()

    started = time.perf_counter()
    with torch.inference_mode():
        batches = plain.preprocessing.tensor(tiles, torch.device("cpu")).split(16)
        expected = torch.cat([plain(batch) for batch in batches])
    theirs, started = time.perf_counter() - started, time.perf_counter()
    shares = np.array_split(tiles, worker_count())
    found = np.concatenate(parallel_map(lambda own: extractor.encode(iter(own)), shares, name))
    ours = time.perf_counter() - started
    cosine = torch.cosine_similarity(expected, torch.from_numpy(found)).min()
    print(
        f"{name}: {count / ours:.1f} tiles/s, timm {count / theirs:.1f}, {theirs / ours:.2f}x; "
        f"lowest cosine {cosine:.6f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=["resnet50.a1_in1k", "vit_small_patch16_224.dino"]
    )
    parser.add_argument("--tiles", type=int, default=160)
    parser.add_argument("--precision", default="float32")
    options = parser.parse_args()
    print(cpu_name())
    for name in options.names:
        measure(name, options.tiles, options.precision)
