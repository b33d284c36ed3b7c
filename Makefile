PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
LOWEST := build/lowest
PEERS := benchmarks/.cache/peers

.PHONY: install demo test test-lowest regression lint bench bench-features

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

# The tests that lean most on libraries, at the lowest versions that pyproject.toml allows. pyvips has no wheel.
test-lowest: install
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	UV_SYSTEM_CERTS=1 $(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct \
		--only-binary :all: --no-binary pyvips --requirement pyproject.toml --extra cluster --extra raw 'pytest>=8.2'
	PYTHONPATH="$(CURDIR)" $(LOWEST)/bin/python -m pytest -q tests/io tests/released tests/batch/test_cluster.py tests/test_regression.py

regression: install
	$(BIN)/pytest -q tests/test_regression.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make bench [SETS=folder-of-photo-sets] [ARGS="--hugin --runs 5"]; ARGS=--help lists the rest.
bench: install $(PEERS)/installed
	@$(BIN)/python -m benchmarks.race $(if $(SETS),--sets "$(SETS)") $(ARGS)

bench-features: install
	@$(BIN)/python -m benchmarks.features $(ARGS)

$(PEERS)/installed: benchmarks/entrants/requirements.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --requirement $<
	$(PEERS)/bin/python -c 'import largestinteriorrectangle'  # OpenStitching's cropper compiles on first use
	touch $@
