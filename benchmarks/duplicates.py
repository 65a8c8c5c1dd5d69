"""Recall and false alarms of the duplicate check, against LC25000's `original` column.

HISTODAP_DATA=FOLDER python benchmarks/duplicates.py
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from histodap.stats.duplicates import find_copies
from histodap.tiles.fingerprint import ANGLES, RINGS, fingerprint
from histodap.tiles.images import decode

if __name__ == "__main__":
    for name in ("lc25000-colon", "kather2016"):
        folder = Path(os.environ["HISTODAP_DATA"]) / name
        table = pd.read_csv(folder / "tiles.csv")
        stored = b"".join(fingerprint(decode(folder / path)) for path in table.path)
        pairs = find_copies(
            None, np.frombuffer(stored, np.uint8).reshape(-1, RINGS, ANGLES), table.index.to_numpy()
        )
        original = table.get("original", table.path)
        true = original.to_numpy()[pairs[:, 0]] == original.to_numpy()[pairs[:, 1]]
        found, copied = len(np.unique(pairs[true])), original.duplicated(keep=False).sum()
        print(
            f"{name}: {found} of {copied} copied images found; "
            f"{(~true).sum()} of {len(pairs)} pairs are false"
        )
