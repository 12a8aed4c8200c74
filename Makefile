PYTHON ?= python3
BIN := .venv/bin
ONEDL := .venv-onedl/bin

# mmengine asks for the desktop build of OpenCV, which cannot load on a machine without libGL.
mend_opencv = $(1)/python -c "import cv2" 2>/dev/null || { \
	$(1)/pip uninstall --quiet --yes opencv-python && \
	$(1)/pip install --quiet --force-reinstall --no-deps opencv-python-headless; }

.PHONY: install demo test lint test-onedl

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	$(call mend_opencv,$(BIN))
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
	$(call mend_opencv,$(ONEDL))
	touch $@

test-onedl: .venv-onedl/installed
	OMP_NUM_THREADS=1 $(ONEDL)/pytest --numprocesses 2
