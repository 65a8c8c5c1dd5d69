"""What the benchmarks share: timing a process, and large synthetic slides."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from imagecodecs import jpeg8_encode

from histodap.datasets.synthetic import draw_slide

PEER_SCRIPTS = Path(__file__).parent / "peers"
_BLOCK = 256
# A process inherits its parent's peak memory, so a small one stands in between.
_WITH_PEAK = """
import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("", usage.ru_maxrss, sep="\\n", end="")
sys.exit(bool(status))
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_gb: float
    output: str


def timed(*command, cwd=None):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    started = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-S", "-c", _WITH_PEAK, *map(str, command)],
        cwd=cwd,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        text=True,
    )
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{process.stdout}")
    output, _, peak_kb = process.stdout.rpartition("\n")
    return Run(time.perf_counter() - started, int(peak_kb) / 1e6, output.strip())


def write_large_slide(path, side, steps=(1, 4, 16), margin=0.1, seed=0, field=None):
    """A square on glass that repeats a 1,024 px field, synthetic by default, as a JPEG pyramid."""
    if field is None:
        field = draw_slide(2048, [3, 3, 2, 0.03], np.random.default_rng(seed))[512:1536, 512:1536]
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for step in steps:
            small = np.tile(
                field.reshape(1024 // step, step, 1024 // step, step, 3).mean(axis=(1, 3)),
                (step, step, 1),
            )
            pieces = [
                small[y : y + _BLOCK, x : x + _BLOCK]
                for y in range(0, 1024, _BLOCK)
                for x in range(0, 1024, _BLOCK)
            ]
            *tissue, glass = (
                jpeg8_encode(p.astype(np.uint8), 85)
                for p in [*pieces, np.full((_BLOCK, _BLOCK, 3), 243)]
            )
            count = -(-side // step // _BLOCK)
            inside = (
                np.abs((np.arange(count) + 0.5) * _BLOCK * step / side - 0.5) <= 0.5 - margin
                if margin
                else np.ones(count, bool)
            )
            tiff.write(
                (
                    tissue[y % 4 * 4 + x % 4] if inside[y] and inside[x] else glass
                    for y, x in np.ndindex(count, count)
                ),
                shape=(side // step, side // step, 3),
                dtype="uint8",
                tile=(_BLOCK, _BLOCK),
                compression="jpeg",
                resolution=(2e4 / step,) * 2,
                resolutionunit="CENTIMETER",
                subfiletype=int(step > 1),
                metadata=None,
                # As Aperio's, the one format whose scale every peer reads.
                description="Aperio Image Library (synthetic)|AppMag = 20|MPP = 0.5",
            )
    return path
