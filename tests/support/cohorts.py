"""Synthetic features with a planted truth."""

import numpy as np


def cohort(donors=40, tiles=8, classes=2, width=30, signal=1.0, identity=0.5, seed=0):
    """One class per donor. `signal` separates classes, and `identity` gives donors away."""
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(donors), tiles)
    labels = groups % classes
    centres = np.random.default_rng(99).normal(size=(classes, width)) * (np.arange(width) < 6)
    features = signal * centres[labels] + identity * rng.normal(size=(donors, width))[groups]
    return (
        (features + rng.normal(size=features.shape)).astype(np.float32),
        labels,
        groups + 1000 * seed,
    )
