PYTHON_VERSION := $(shell cat .python-version)
# A version or the path of an interpreter. Given a version, uv finds it or downloads it.
PYTHON ?= $(PYTHON_VERSION)
VENV ?= .venv
BIN := $(VENV)/bin
UV_VENV := .uv
UV := $(UV_VENV)/bin/uv
INSTALL := $(UV) pip install --quiet --python $(BIN)/python
INSTALL_PINNED := $(INSTALL) --require-hashes --build-constraints requirements-build.txt
PIN := $(UV) pip compile --quiet --universal --python-version $(PYTHON_VERSION) \
	--generate-hashes --no-annotate --no-header --upgrade
INSTALLED := $(VENV)/.installed
INSTALLED_DEV := $(VENV)/.installed-dev
WARMED_UP := $(VENV)/.warmed-up
COMPILE_BYTECODE := $(BIN)/python -W ignore -m compileall -qq $(VENV)/lib stages
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: repro test test-slow lint setup docs pin test-install test-image

repro: $(WARMED_UP)  ## Build the active experiments
	$(BIN)/histodap compile
	$(BIN)/dvc repro

test: setup  ## Run the tests; those on real images need HISTODAP_DATA
	$(PYTEST) -m "not slow" $(PYTEST_ARGS)

test-slow: setup  ## Run the tests of large networks, tutorials and benchmarks
	$(PYTEST) -m slow $(PYTEST_ARGS)

lint: $(INSTALLED_DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(INSTALLED_DEV) $(WARMED_UP)

docs: $(INSTALLED)  ## Regenerate the spec reference and the JSON Schemas
	$(BIN)/python docs/make_reference.py
	$(BIN)/histodap compile

pin: $(UV)  ## Pin the latest release of every dependency, with hashes
	$(PIN) --group build --output-file requirements-build.txt
	$(PIN) pyproject.toml --extra cluster --output-file requirements.txt
	$(PIN) --group dev --constraints requirements.txt --output-file requirements-dev.txt

test-install: $(INSTALLED)  ## Install from a wheel, a git URL and a source archive, and run each
	UV=$(abspath $(UV)) bash tests/install.sh

test-image: $(INSTALLED)  ## Build the image with buildah, and verify its demo against the host's
	bash tests/image.sh

# Any python3 can install uv. It starts outside this directory, because pyenv's python3 would
# obey .python-version here, and fail if pyenv lacks that version.
$(UV): requirements-build.txt
	@cd / && python3 -m venv --clear "$(CURDIR)/$(UV_VENV)" >/dev/null || { \
	  echo "error: make needs python3 with its venv module (Debian, Ubuntu: apt install python3-venv)" >&2; \
	  exit 1; }
	$(UV_VENV)/bin/python -m pip install --quiet --disable-pip-version-check --require-hashes -r $<
	@touch $@

# A virtual environment of another Python version lacks this file, and is replaced.
$(BIN)/python$(PYTHON_VERSION): | $(UV)
	@$(UV) venv --quiet --clear --python "$(PYTHON)" $(VENV) && test -x $@ || { \
	  echo "error: Python $(PYTHON_VERSION) was not found and could not be downloaded; install it from python.org or with conda, then run: make PYTHON=/path/to/python$(PYTHON_VERSION)" >&2; \
	  exit 1; }

$(INSTALLED): requirements.txt pyproject.toml .python-version | $(BIN)/python$(PYTHON_VERSION) $(UV)
	$(INSTALL_PINNED) -r requirements.txt
	$(INSTALL) --build-constraints requirements-build.txt --no-deps --editable .
	@touch $@

$(INSTALLED_DEV): requirements-dev.txt $(INSTALLED)
	$(INSTALL_PINNED) -r requirements-dev.txt
	@touch $@

# Numba compiles on one core, so bytecode is compiled beside it. Some packages ship files that
# are not meant to compile, so the exit status of compileall is ignored.
$(WARMED_UP): $(INSTALLED)
	$(COMPILE_BYTECODE) & \
	$(BIN)/python -m histodap.pipeline.warm_up && wait
	@touch $@
