"""Draws synthetic H&E-like pyramidal slides for the demo.

A tissue sets the typical architecture. Each donor and slide departs from it and has a stain of
its own, so tissues overlap, and a tile gives away its slide more readily than its tissue.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from scipy import fft

from histodap.compute.arrays import Array, Pixels, rng_for
from histodap.compute.parallel import parallel_map
from histodap.datasets.listing import Entry
from histodap.spec.dataset import SyntheticSource
from histodap.storage.files import atomic_write

MPP = 0.5
# Logarithms of: nuclei per 1,000 px, nucleus radius, fibre elongation, share of open lumen.
_TISSUES = {
    "glandular": np.log([2.2, 3.2, 1.6, 0.10]),
    "lymphoid": np.log([4.2, 2.6, 1.3, 0.02]),
    "muscular": np.log([1.3, 2.9, 4.0, 0.02]),
    "stromal": np.log([1.0, 2.5, 2.0, 0.05]),
}
_SPREAD = np.array([0.26, 0.10, 0.26, 0.45])
_HAEMATOXYLIN, _EOSIN = np.array([0.60, 0.75, 0.29]), np.array([0.12, 0.90, 0.30])


def entries(source: SyntheticSource) -> list[Entry]:
    if source.labels == "biomarker":
        return [own for number in range(source.donors) for own in _patient(source, number)]
    tissues = list(_TISSUES)
    return [
        Entry(f"{donor}-{tissue}.tiff", tissue, donor=donor, origin="synthetic")
        for number in range(source.donors)
        for donor in [f"D{number + 1:03d}"]
        for tissue in [tissues[(number + at) % 4] for at in range(source.tissues_per_donor)]
    ]


def _patient(source: SyntheticSource, number: int) -> list[Entry]:
    """One in four is positive, and a little older. Every fifth has a second slide."""
    donor, is_positive = f"D{number + 1:03d}", number % 4 == 0
    rng = rng_for(source.seed, "patient", donor)
    age, sex = round(rng.normal(62 + 5 * is_positive, 10)), rng.choice(["female", "male"])
    return [
        Entry(
            f"{donor}-{slide}.tiff",
            "positive" if is_positive else "negative",
            donor=donor,
            site=f"hospital {'ABC'[number % 3]}",
            covariates=json.dumps({"age": str(age), "sex": str(sex)}),
            origin="synthetic",
        )
        for slide in range(1, 3 if number % 5 == 4 else 2)
    ]


def draw_missing(source: SyntheticSource, root: Path) -> None:
    missing = [entry for entry in entries(source) if not (root / entry.path).exists()]
    parallel_map(partial(_write_slide, source, root), missing, "Drawing synthetic slides")


def _write_slide(source: SyntheticSource, root: Path, entry: Entry) -> None:
    donor_effect = rng_for(source.seed, "donor", str(entry.donor)).normal(size=4)
    rng = rng_for(source.seed, "slide", entry.path)
    departure = _SPREAD * (0.5 * donor_effect + rng.normal(size=4))
    tissue = entry.label if source.labels == "tissue" else "stromal"
    focus = rng.uniform(-0.35, 0.35, 2) if entry.label == "positive" else None
    pixels = draw_slide(source.pixels, np.exp(_TISSUES[tissue] + departure), rng, focus)
    with atomic_write(root / entry.path) as scratch:
        write_pyramid(scratch, pixels, MPP)


def write_pyramid(path: Path, pixels: Pixels, mpp: float) -> None:
    with tifffile.TiffWriter(path) as tiff:
        for step in (1, 4):
            height, width = pixels.shape[0] // step, pixels.shape[1] // step
            blocks = pixels[: height * step, : width * step].reshape(height, step, width, step, 3)
            tiff.write(
                blocks.mean(axis=(1, 3)).astype(np.uint8) if step > 1 else pixels,
                tile=(256, 256),
                compression="jpeg",
                compressionargs={"level": 90},
                resolution=(1e4 / mpp / step, 1e4 / mpp / step),
                resolutionunit="CENTIMETER",
                subfiletype=int(step > 1),
                description="Synthetic slide drawn by histodap",
                metadata=None,
            )


def draw_slide(
    side: int, traits: Array, rng: np.random.Generator, focus: Array | None = None
) -> Pixels:
    """`focus` places a patch of crowded nuclei, down and across, from -1 to 1."""
    density, radius, elongation, lumen_share = traits
    angle = rng.uniform(0, np.pi)

    def texture(length: float, stretch: float = 1.0) -> Array:
        field = _blur(rng.standard_normal((side, side), np.float32), length, stretch, angle)
        return np.asarray(field / field.std())

    hollows = texture(rng.uniform(7, 12))
    solid = np.clip((np.quantile(hollows[::4, ::4], 1 - min(lumen_share, 0.3)) - hollows) * 6, 0, 1)
    down, across = np.ogrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    crowding = np.exp(0.35 * texture(50))
    if focus is not None:
        crowding *= 1 + 9 * (np.hypot(down - focus[0], across - focus[1]) < 0.3)
    centres = rng.random((side, side), np.float32) < density / 1000 * crowding
    spots = _blur(centres.astype(np.float32), radius * 0.8, elongation**0.4, angle)
    nuclei = np.clip((spots * 2 * np.pi * (radius * 0.8) ** 2 - 0.4) * 5, 0, 1)
    fibres, grain = texture(rng.uniform(1.5, 3), elongation), texture(rng.uniform(0.5, 1.2))

    section = np.clip((0.9 + 0.02 * texture(40) - (down**4 + across**4) ** 0.25) * 80, 0, 1) * solid
    haematoxylin = (0.08 + nuclei * (1.1 + 0.2 * grain)) * rng.lognormal(0, 0.2)
    eosin = (0.45 + rng.uniform(0.07, 0.16) * fibres + 0.04 * grain) * rng.lognormal(0, 0.2)
    amounts = np.stack([haematoxylin, eosin.clip(0.05)], axis=-1) * section[..., None]
    stains = np.stack([_HAEMATOXYLIN, _EOSIN]) * rng.lognormal(0, 0.1, (2, 3))
    light = np.exp(-amounts.astype(np.float32) @ stains.astype(np.float32))
    return np.asarray((244 * light).clip(0, 255), np.uint8)


def _blur(image: Array, length: float, stretch: float, angle: float) -> Array:
    """A Gaussian blur that is `stretch` times longer along `angle` than across it."""
    down = fft.fftfreq(len(image)).astype(np.float32)[:, None]
    across = fft.rfftfreq(len(image)).astype(np.float32)
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    squared = (down * cos + across * sin) ** 2 * float(stretch)
    squared += (across * cos - down * sin) ** 2 / float(stretch)
    kernel = np.exp(squared * float(-2 * np.pi**2 * length**2))
    return np.asarray(fft.irfft2(fft.rfft2(image) * kernel, image.shape))
