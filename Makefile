PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test regression lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q stitcher
	touch $@

demo: install
	mkdir -p demo
	$(BIN)/stitch sample_images/img1.jpg sample_images/img2.jpg -o demo/pano.jpg

test: install
	$(BIN)/pytest -q

regression: install
	$(BIN)/pytest -q tests/test_regression.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
