"""100 random tiles of 512 px from each slide, a process per core: OUTPUT on|off SLIDE..."""

import sys
import time
from functools import partial
from multiprocessing import Pool
from pathlib import Path

from histolab.slide import Slide
from histolab.tiler import RandomTiler


def cut(output, check_tissue, path):
    slide = Slide(path, str(output / Path(path).stem))
    RandomTiler((512, 512), n_tiles=100, seed=0, check_tissue=check_tissue).extract(slide)


if __name__ == "__main__":
    started, output = time.perf_counter(), Path(sys.argv[1])
    with Pool() as pool:
        pool.map(partial(cut, output, sys.argv[2] == "on"), sys.argv[3:])
    print(time.perf_counter() - started, len(list(output.rglob("*.png"))))
