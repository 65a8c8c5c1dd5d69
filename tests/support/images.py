"""Synthetic tiles, slides and feature files."""

import zlib

import h5py
import numpy as np
import tifffile
from PIL import Image

from support.cohorts import cohort

GLASS, PINK, PURPLE = (243, 243, 243), (225, 140, 195), (130, 80, 165)


def texture(height, width, colour=PINK, seed=0):
    coarse = np.random.default_rng(seed).integers(
        0, 70, (height // 3 + 1, width // 3 + 1), np.uint8
    )
    shade = np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BILINEAR))
    return (np.array(colour) + 20 - shade[..., None]).clip(0, 255).astype(np.uint8)


def glass(height, width):
    return np.full((height, width, 3), GLASS, np.uint8)


def write_slide(path, pixels, mpp=0.5, steps=(1, 4), **options):
    """Lossless unless `options` say otherwise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path) as tiff:
        for step in steps:
            scale = (
                {"resolution": (1e4 / mpp / step,) * 2, "resolutionunit": "CENTIMETER"}
                if mpp
                else {}
            )
            level = np.asarray(Image.fromarray(pixels).reduce(step))
            settings = {"tile": (128, 128), "compression": "zlib", "subfiletype": int(step > 1)}
            tiff.write(level, metadata=None, **settings | scale | options)
    return path


def colour_of(label, seed):
    """Classes overlap, so that scores are neither 0 nor 1."""
    share = float(np.clip(np.random.default_rng(seed).normal(0.3 + 0.3 * label, 0.13), 0, 1))
    return tuple(np.round(share * np.array(PURPLE) + (1 - share) * np.array(PINK)))


def write_table(path, rows, header="path,label,donor"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")
    return path


def slide_table(folder, donors=8):
    rows = [(f"s{at}.tiff", "ab"[at % 2], f"d{at}") for at in range(donors)]
    for at, (name, *_) in enumerate(rows):
        write_slide(folder / name, texture(256, 256, colour_of(at % 2, at), at))
    return write_table(folder / "slides.csv", rows)


def tile_table(folder, donors=26, tiles=3, seed=0, labels=("benign", "tumour")):
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for donor in range(1000 * seed, 1000 * seed + donors):
        for tile in range(tiles):
            pixels = texture(64, 64, colour_of(donor % 2, [donor, tile]), [donor, tile])
            Image.fromarray(pixels).save(folder / f"t{donor}-{tile}.png")
            rows.append((f"t{donor}-{tile}.png", labels[donor % 2], f"d{donor}", f"s{donor}"))
    return write_table(folder / "tiles.csv", rows, "path,label,donor,slide")


def write_features(path, values, tool="trident"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        stored = file.create_dataset("feats" if tool == "stamp" else "features", data=values)
        if np.ndim(values) == 2:
            file["coords"] = np.arange(2 * len(values)).reshape(-1, 2) * 256
        if tool == "trident":
            stored.attrs["encoder"] = "uni"
        if tool == "stamp":
            file.attrs.update(extractor="uni", unit="um")
    return path


def feature_table(folder, donors=26, seed=0):
    features, labels, groups = cohort(donors, tiles=4, seed=seed)
    rows = [
        (f"f{donor}.h5", "ab"[labels[groups == donor][0]], f"d{donor}")
        for donor in np.unique(groups)
    ]
    for donor in np.unique(groups):
        write_features(folder / f"f{donor}.h5", features[groups == donor])
    return write_table(folder / "features.csv", rows)


def write_sparse_slide(path, pixels, offset):
    """At 0.5 µm/px. Its bounds start at `offset` (x, y), in multiples of 128 px."""
    height, width, _ = pixels.shape
    segments = (
        zlib.compress(pixels[y : y + 128, x : x + 128].tobytes())
        if x >= offset[0] and y >= offset[1]
        else b""
        for y in range(0, height, 128)
        for x in range(0, width, 128)
    )
    scale = {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(
        path,
        segments,
        shape=pixels.shape,
        dtype="uint8",
        tile=(128, 128),
        compression="zlib",
        **scale,
    )
    return path
