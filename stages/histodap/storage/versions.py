"""The versions that decide whether a stored result is still valid.

Downloads, tiles and features are expensive, so they depend on an explicit algorithm version.
Everything after them depends on the whole package and on the numeric libraries.
"""

import sys
from functools import cache
from pathlib import Path

from histodap.compute.environment import get_numeric_library_versions
from histodap.storage.checksums import digest, file_digest

ALGORITHM_VERSIONS = {"synthetic": 1, "download": 1, "tiles": 1, "import": 1, "encoding": 1}
"""Increment one whenever its output changes. tests/pipeline/test_golden_outputs.py checks that."""

_ALGORITHMS_BY_OUTPUT = {
    "synthetic slides": ("synthetic",),
    "tile shard": ("tiles",),
    "imported shard": ("import",),
    "encoded shard": ("encoding",),
    "download": ("synthetic", "download"),
    "tiles": ("tiles",),
    "features": ("import", "encoding"),
}
# Release 0.2.0 identified version 1 by these digests of its source code. With the same ids, the
# outputs that it stored stay valid, also on a machine that lacks the slides.
_VERSION_1_IDS = {
    "synthetic slides": "11d8f7842547d94397412bc50e580a1d849f323eade2e6813533dbe68b9bb56c",
    "tile shard": "77f35507f4e504ab4c59e43318b4574ed2ead6b23fff318116b993cc2d0c8579",
    "imported shard": "3e43ebb39a515dad915a167f74e33c27eacdabb3739db8213c7a39152534537a",
    "encoded shard": "9b9ac4d8674fbd5d7b8acbf23556868df06fd9e32b0e4f971bfb65ee2a79bfc1",
    "download": "826864ac8de63c0c40f5d897f184320116390496ef475131d538e311205b1144",
    "tiles": "a3f75f15bb842d14b1404dfe7b3ceb4105783a2a2a11f780b1e42634eb483ad1",
    "features": "c82016269b4102b844bbcf063d9517932ca99c1357bdfe9f6b1cd692ef1a2ea4",
}
_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def get_algorithm_id(output: str) -> str:
    """A digest of the versions of the algorithms that produce `output`."""
    versions = {name: ALGORITHM_VERSIONS[name] for name in _ALGORITHMS_BY_OUTPUT[output]}
    if set(versions.values()) == {1}:
        return _VERSION_1_IDS[output]
    return digest(versions)


@cache
def get_package_digest() -> str:
    """A digest of every source file and template of histodap."""
    paths = [*_PACKAGE_DIRECTORY.rglob("*.py"), *_PACKAGE_DIRECTORY.rglob("*.html")]
    return digest({p.relative_to(_PACKAGE_DIRECTORY).as_posix(): file_digest(p) for p in paths})


def get_software_digest() -> str:
    """A digest of the package, Python's minor version and the numeric libraries' versions."""
    return digest([get_package_digest(), sys.version_info[:2], get_numeric_library_versions()])


def is_versioned_by_algorithm(stage_kind: str) -> bool:
    return stage_kind in _ALGORITHMS_BY_OUTPUT


def get_stage_code(stage_kind: str) -> str:
    """The `code` that plan files and provenance record for a stage of this kind."""
    if is_versioned_by_algorithm(stage_kind):
        return get_algorithm_id(stage_kind)
    return get_package_digest()
