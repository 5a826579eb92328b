PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
RUST := Cargo.toml Cargo.lock $(shell find rust -name '*.rs' -o -name Cargo.toml) $(wildcard wgsl/*)
EXTRAS := anndata,dask,gpu,notebook,umap
ACTIONLINT := $(or $(shell command -v actionlint),$(VENV)/tools/bin/actionlint)
BIOME := $(VENV)/biome/bin/biome

.PHONY: demo test lint

demo: $(VENV)/.built
	$(BIN)/cytarium demo --out demo --overwrite

test: $(VENV)/.dev $(VENV)/.built
	cargo test --locked -p cytarium-core
	$(BIN)/pytest

lint: $(VENV)/.dev $(VENV)/.built $(ACTIONLINT) $(BIOME)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(ACTIONLINT)
	$(BIOME) check --error-on-warnings
	cargo fmt --all --check
	PYO3_PYTHON=$(abspath $(BIN)/python) cargo clippy --locked --workspace --all-targets -- -D warnings

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'pip>=25.1'

$(VENV)/tools/bin/actionlint: | $(BIN)/pip
	micromamba create --quiet --yes --prefix $(abspath $(VENV))/tools --channel conda-forge actionlint

$(BIOME): | $(BIN)/pip
	micromamba create --quiet --yes --prefix $(abspath $(VENV))/biome --channel conda-forge biome=2.4

$(VENV)/.built: pyproject.toml $(RUST) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --group dev --editable '.[$(EXTRAS)]'
	touch $@ $(VENV)/.built
