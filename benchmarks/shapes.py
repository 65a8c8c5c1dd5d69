"""Synthetic features of the sizes of the HINT datasets, about as hard to classify."""

import numpy as np

SHAPES = {
    "hint5": (8_218, 1_000, 5),
    "hint20": (40_516, 1_000, 20),
    "hint30": (52_991, 1_000, 30),
    "vgg30": (52_991, 25_088, 30),
}
_LATENT, _TILES_PER_SLIDE = 96, 70


def synthetic(tiles, width, classes, seed=0):
    """Correlated, non-negative features, as a network's are; labels; and donors."""
    rng = np.random.default_rng(seed)
    slides = np.arange(tiles) // _TILES_PER_SLIDE
    labels = slides % classes
    latent = 0.42 * rng.normal(size=(classes, _LATENT))[labels] + rng.normal(size=(tiles, _LATENT))
    latent += 0.35 * rng.normal(size=(slides[-1] + 1, _LATENT))[slides]
    mixing = (rng.normal(size=(_LATENT, width)) / np.sqrt(_LATENT)).astype(np.float32)
    features = np.empty((tiles, width), np.float32)
    for start in range(0, tiles, 1024):
        block = latent[start : start + 1024].astype(np.float32) @ mixing
        features[start : start + 1024] = (
            block + 0.3 * rng.standard_normal(block.shape, np.float32)
        ).clip(0)
    return features, labels, slides // 2
