#!/usr/bin/env bash
# Installs each peer in an environment of its own: install_peers.sh DIR
# Run `make setup` first. histolab needs the system's OpenSlide (libopenslide0).
set -euo pipefail

root=$(dirname "$0")/..
uv=$root/.uv/bin/uv

# Each peer gets a Python that its pinned release has wheels for. uv finds or downloads it.
install() {
    "$uv" venv --quiet --no-project --python "$2" "$folder/$1"
    "$uv" pip install --quiet --python "$folder/$1" "${@:3}"
}

folder=$1
install intelex "${PYTHON_3_11:-3.11}" scikit-learn==1.9.1 scikit-learn-intelex==2026.2.0
install histolab "${PYTHON_3_10:-3.10}" histolab==0.7.0
install lazyslide "${PYTHON_3_11:-3.11}" lazyslide==0.13.0 torch==2.14.1 torchvision==0.29.1 timm openslide-bin
install tiatoolbox "${PYTHON_3_11:-3.11}" tiatoolbox==2.1.3 openslide-bin
"$uv" pip install --quiet --python "$root/.venv" --no-deps --target "$folder/torchmil" torchmil==1.0.2 \
    einops tensordict pyvers orjson importlib_metadata zipp
