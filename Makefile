# Each target sets up what it needs in .venv. For a smaller install on a machine without a GPU,
# name a CPU build: make test TORCH="torch --index-url https://download.pytorch.org/whl/cpu"
PYTHON ?= python$(shell cat .python-version)
TORCH ?= torch
BIN := .venv/bin

.PHONY: demo test lint wheel-check gpu-check

demo: .venv/installed
	$(BIN)/codebooklearn demo output=runs/demo overwrite=true

# Two processes share the cores, so torch's idle threads must sleep instead of spinning.
test: .venv/installed-dev
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -q --numprocesses 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/check_docstrings.py

wheel-check: .venv/installed-dev
	$(BIN)/python scripts/check_wheel.py

# This one installs nothing, so that it works offline: it takes .venv if there is one, else python3.
# With DATA=FOLDER the benchmarks run on real photos, which takes far longer than ten minutes.
gpu-check: PYTHON := $(if $(wildcard $(BIN)/python),$(BIN)/python,python3)
gpu-check:
	$(PYTHON) -c "import sys, torch; sys.exit(not torch.cuda.is_available() and 'torch finds no GPU')"
	$(PYTHON) -m codebooklearn doctor
	$(PYTHON) -m pytest -q
	$(PYTHON) -m benchmarks --save $(if $(DATA),--data $(DATA))

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable ".[dev,dinov2]"
	touch $@
