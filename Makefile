PYTHON ?= python3
BIN := .venv/bin
ONEDL := .venv-onedl/bin

.PHONY: install demo test lint test-onedl

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/ecolaf demo

# One thread a worker: the tests' models are too small to use more.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv-onedl/installed: pyproject.toml
	$(PYTHON) -m venv .venv-onedl
	$(ONEDL)/pip install --quiet --requirement tests/requirements-onedl.txt
	$(ONEDL)/pip install --quiet --no-deps --editable .
	touch $@

test-onedl: .venv-onedl/installed
	OMP_NUM_THREADS=1 $(ONEDL)/pytest --numprocesses 2
