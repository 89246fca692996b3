PYTHON ?= python3
BIN := .venv/bin
comma := ,

.PHONY: run test test-fast lint docs install install-dev torch

run: install
	$(BIN)/capsweep run quickstart

test: install-dev
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

test-fast: install-dev
	$(BIN)/pytest -n 2 --dist worksteal -m 'not slow and not isolated'

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: install
	$(BIN)/python scripts/settings_page.py

install: .venv/installed
install-dev: .venv/installed-dev

# Chooses torch, as in `make torch TORCH_BUILD=cpu` or `make torch TORCH_VERSION=2.8.0`.
# Later installs keep it.
TORCH_INDEX ?= $(if $(TORCH_BUILD),https://download.pytorch.org/whl/$(TORCH_BUILD))
torch: | $(BIN)/pip
	@rm -f .venv/installed .venv/installed-dev
	$(BIN)/pip install --quiet --force-reinstall $(if $(TORCH_INDEX),--index-url '$(TORCH_INDEX)') \
	  'torch>=2.8$(if $(TORCH_VERSION),$(comma)==$(TORCH_VERSION).*)' torchvision

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "capsweep needs Python 3.11 or later; try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

# Zig compiles the C kernel on a machine with no compiler. Without either, training is slower.
COMPILER_IF_NONE = command -v cc >/dev/null || command -v gcc >/dev/null || \
  command -v clang >/dev/null || $(BIN)/pip install --quiet -e '.[zig]' || true

.venv/installed: pyproject.toml | $(BIN)/pip
	@echo "Installing into .venv. The first time takes a few minutes."
	$(BIN)/pip install --quiet -e .
	@$(COMPILER_IF_NONE)
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	@echo "Installing into .venv. The first time takes a few minutes."
	$(BIN)/pip install --quiet -e '.[dev]'
	@$(COMPILER_IF_NONE)
	@touch $@ .venv/installed
