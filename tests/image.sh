#!/usr/bin/env bash
# Builds the image without a Docker engine, runs the demo in it as a nameless user, and verifies
# its results against the host's. Needs root, buildah and debootstrap, and `make repro` first.
# BUILD_ARGS is passed to `buildah bud`.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
buildah() { command buildah --root "$work/images" --storage-driver vfs "$@"; }

debootstrap --variant=minbase bookworm "$work/root" >/dev/null
# A stand-in for the official Python image, which needs a registry: Debian with this interpreter.
base=$(buildah from scratch)
buildah add --quiet "$base" "$work/root" /
buildah add --quiet "$base" "$(realpath "$(python -c 'import sys; print(sys.base_prefix)')")" /usr/local
buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$base"
if [ -n "${SSL_CERT_FILE:-}" ]; then # behind a proxy, pip and uv need the host's certificates
    buildah add --quiet "$base" "$SSL_CERT_FILE" /host-ca.crt
    buildah config --env SSL_CERT_FILE=/host-ca.crt --env PIP_CERT=/host-ca.crt "$base"
fi
buildah commit --quiet --rm "$base" "python:$(cat .python-version)-slim"
# shellcheck disable=SC2086
buildah bud --isolation chroot --pull-never ${BUILD_ARGS:-} --tag histodap .

git clone --quiet . "$work/capsule"
(cd "$work/capsule" && histodap claim host demo --tolerance 0.02)
rm -r "$work/capsule/reports"
# The host's copy of the weights, so that the run needs no network.
mkdir -p "$work/capsule/store/huggingface/hub"
cp -rL "$(python -c 'from huggingface_hub.constants import HF_HUB_CACHE as c; print(c)')/models--timm--resnet18.a1_in1k" \
    "$work/capsule/store/huggingface/hub"
chown -R 4242:4242 "$work/capsule"

container=$(buildah from --pull-never histodap)
inside() {
    buildah run --isolation chroot --user 4242:4242 --env HF_HUB_OFFLINE=1 \
        --mount type=tmpfs,destination=/dev/shm,tmpfs-size=64m "$@"
}
inside "$container" -- python -c "
import importlib.util
assert not any(map(importlib.util.find_spec, ['pytest', 'mypy', 'ruff', 'uv']))"

# As Apptainer runs it: in the user's own directory, with nothing of the image to write to, and
# with the host's TMPDIR and PYTHONPATH.
mkdir "$work/host-packages"
echo 'raise ImportError("the NumPy of the host was imported")' >"$work/host-packages/numpy.py"
root=$(buildah mount "$container")
chmod -R a-w "$root"/{opt,var,capsule}
apptainer=(--volume "$work/capsule:/home/user/study" --workingdir /home/user/study --env HOME=/nowhere
    --mount type=tmpfs,destination=/tmp,tmpfs-mode=1777 --env TMPDIR=/scratch/job-1
    --volume "$work/host-packages:/home/user/packages" --env PYTHONPATH=/home/user/packages)
inside "${apptainer[@]}" "$container" -- histodap-start run
inside --volume "$work/capsule:/capsule" "$container" -- histodap-start verify host
