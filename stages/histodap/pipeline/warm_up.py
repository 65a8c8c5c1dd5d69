"""Compiles UMAP and our kernels once, at install time, so that no run has to wait for it."""

import numpy as np

from histodap.api import evaluate
from histodap.report.embedding import project

if __name__ == "__main__":
    print("Compiling UMAP and histodap's kernels, which takes about a minute", flush=True)
    features = np.random.default_rng(0).random((60, 4), np.float32)
    project(features)
    evaluate(features, np.arange(60) % 2, split="tile", heads=["rf"], repeats=1, controls=False)
