#!/usr/bin/env bash
# Installs histodap as users do, outside the checkout, and runs a small demo after each install.
# Run it through `make test-install`, which sets UV and activates the project's Python.
set -euo pipefail

checkout=$PWD
python=$(python -c 'import sys; print(sys._base_executable)')
top=$(mktemp -d)
trap 'rm -rf "$top"' EXIT
work="$top/a folder with spaces"
mkdir "$work"

expect() { grep -q "$1" <<<"$2" || { echo "expected '$1' in: $2"; exit 1; }; }
stages_run() { dvc repro 2>&1 | sed -n "s/^Running stage '\([a-z]*\).*/\1/p" | xargs; }
shrink() {
    sed -i 's/donors: 40/donors: 8/; s/per_slide: 8/per_slide: 2/' specs/datasets/demo.yaml
    sed -i 's/repeats: 3/repeats: 1/' specs/experiments/demo.yaml
}

install_and_run() (
    "$UV" venv --quiet --no-project --python "$python" "$work/$1"
    export PATH="$work/$1/bin:/usr/bin:/bin"
    "$UV" pip install --quiet --python "$work/$1" --constraints "$top/constraints.txt" "$2"
    export PYTHONDONTWRITEBYTECODE=
    histodap init "$work/$1 capsule"
    cd "$work/$1 capsule"
    shrink
    histodap run
    histodap verify
    expect '^plan$' "$(stages_run)"
    echo "ok: $1 on $(python --version)"
)

git clone --quiet . "$top/source"
# Without hashes, which a local wheel and a git URL do not have.
sed -n 's/^\([a-z].*\) \\$/\1/p' requirements.txt >"$top/constraints.txt"
"$UV" build --quiet --wheel --python "$python" --out-dir "$top/old" "$top/source"
install_and_run wheel "$top"/old/*.whl
install_and_run git "histodap @ git+file://$checkout"

export PATH="$work/wheel/bin:/usr/bin:/bin" PYTHONDONTWRITEBYTECODE=
touch "$top/source/stages/histodap/added_module.py"
# With pip, as the README has it.
"$UV" pip install --quiet --python "$work/wheel" pip
pip install --quiet --no-deps --force-reinstall "$top/source"
cd "$work/wheel capsule"
expect '^plan dap umap report index$' "$(stages_run)"
echo "ok: an upgrade keeps the tiles and features, and reruns the analysis"

mkdir "$work/archive"
git -C "$checkout" archive HEAD | tar -x -C "$work/archive"
cd "$work/archive"
histodap verify
shrink
# A new network namespace has no way out.
unshare --map-root-user --net histodap run
histodap verify --experiment demo
echo "ok: a source archive without .git, and no network"
