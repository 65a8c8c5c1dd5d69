"""What a stage ran on: hardware, workers, and the versions of the libraries that it loaded."""

import os
import platform
import sys
from functools import cache
from importlib import metadata
from typing import Any

from threadpoolctl import threadpool_info

from histodap.compute.hardware import cpu_name
from histodap.compute.parallel import SCHEDULER_VARIABLE, worker_count

implementations: set[str] = set()
"""A fast path that is only sometimes taken adds its name here."""
_DISTRIBUTIONS = {
    "sklearn": "scikit-learn",
    "skimage": "scikit-image",
    "PIL": "pillow",
    "openslide": "openslide-python",
    "umap": "umap-learn",
}
_LIBRARIES = ["numpy", "scipy", "pandas", "pyarrow", *_DISTRIBUTIONS]
_LIBRARIES += [
    "torch",
    "torchvision",
    "timm",
    "transformers",
    "numba",
    "statsmodels",
    "matplotlib",
    "h5py",
    "openvino",
]
_SUPPORTING_LIBRARIES = ["imagecodecs", "llvmlite", "openslide-bin", "pynndescent", "tifffile"]


@cache
def installed_version(library: str) -> str | None:
    try:
        return metadata.version(_DISTRIBUTIONS.get(library, library))
    except metadata.PackageNotFoundError:
        return None


@cache
def get_numeric_library_versions() -> dict[str, str | None]:
    """The installed version of every library that can change a result, loaded or not."""
    return {name: installed_version(name) for name in [*_LIBRARIES, *_SUPPORTING_LIBRARIES]}


def _kernels() -> list[str]:
    """Which builds of the numeric libraries ran, since they decide the last digits."""
    found = {
        f"{own['internal_api']} {own.get('architecture', '')}".strip() for own in threadpool_info()
    }
    if torch := sys.modules.get("torch"):
        found.add(f"torch {torch.backends.cpu.get_cpu_capability()}")
    return sorted(found | implementations)


def describe_environment() -> dict[str, Any]:
    torch = sys.modules.get("torch")
    on_gpu = torch is not None and torch.cuda.is_initialized()
    return {
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": cpu_name(),
        "gpu": torch.cuda.get_device_name() if torch and on_gpu else None,
        "kernels": _kernels(),
        "workers": "Dask cluster" if os.environ.get(SCHEDULER_VARIABLE) else worker_count(),
        "libraries": {name: installed_version(name) for name in _LIBRARIES if name in sys.modules},
    }
