PYTHON ?= python3
EXTRAS :=
BIN := .venv/bin
FOLDERS := orchestration pipelines components kernels specs
# The cluster tests' S3 server. Without micromamba they use a `weed` on the PATH, or are skipped.
S3_SERVER := $(if $(shell command -v micromamba),build/seaweedfs/bin/weed)
# Two processes of one thread each. A file stays in one, since its tests share fixtures.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
OLDEST_PIP := build/oldest/bin/uv pip install --quiet --python build/oldest/bin/python
# Where the libraries are used most closely.
OLDEST_TESTS ?= $(addprefix tests/, \
	end_to_end/test_any_folder.py orchestration/test_records.py clusters/test_s3_store.py \
	components/models/test_folder.py components/models/test_packing.py \
	components/training/test_resuming.py components/families/document/test_formats.py \
	components/data orchestration/test_specs.py orchestration/test_sweeps.py \
	orchestration/report/test_sections.py)

.PHONY: setup demo test test-all test-oldest links gpu-check lint reference

setup: .venv/installed

# The demo needs none of the tools for development.
.venv/installed: EXTRAS := [dev]
# pip compiles on one core, and compileall on all. It fails on files that nothing imports.
.venv/runnable .venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".$(EXTRAS)"
	$(BIN)/python -m compileall -qq -j 0 .venv/lib $(FOLDERS) || true
	touch .venv/runnable $@

demo: .venv/runnable
	$(BIN)/retentia run teach-facts

build/seaweedfs/bin/weed:
	micromamba create --yes --quiet --prefix "$(CURDIR)/build/seaweedfs" \
		--override-channels --channel conda-forge seaweedfs=4.18

test: setup
	$(PYTEST) -m "not slow"

test-all: setup $(S3_SERVER)
	$(PYTEST)

# The lowest versions that pyproject.toml allows. That torch is a CUDA build, of several GB.
build/oldest/installed: pyproject.toml
	$(PYTHON) -m venv --clear build/oldest
	build/oldest/bin/pip install --quiet uv
	$(OLDEST_PIP) --resolution lowest-direct --requirements pyproject.toml \
		--extra s3 --extra datasets --extra harness
	$(OLDEST_PIP) --editable . hypothesis jsonschema peft pypdf pytest
	touch $@

# The workspace of the last release has a database from DuckDB 2, which DuckDB 1 cannot open.
test-oldest: build/oldest/installed $(S3_SERVER)
	OMP_NUM_THREADS=1 build/oldest/bin/pytest -k "not last_release" $(OLDEST_TESTS)

# The source as the package `retentia`, for mypy and for a machine where nothing is installed.
links:
	mkdir -p build/typing/retentia
	for folder in $(FOLDERS); do ln -sfn ../../../$$folder build/typing/retentia/$$folder; done

# It needs no network, so without .venv it takes the machine's own Python. The demo's lacks pytest.
gpu-check: links $(if $(wildcard .venv/installed),,$(if $(wildcard .venv/runnable),setup))
	PYTHONPATH="$(CURDIR)/build/typing$${PYTHONPATH:+:$$PYTHONPATH}" \
		$(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/gpu_check.py $(PARTS)

lint: setup links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p retentia
	$(BIN)/pytest --quiet tests/test_layers.py

reference: setup
	PYTHONUTF8=1 $(BIN)/python docs/write_reference.py > docs/reference.md.new
	mv docs/reference.md.new docs/reference.md
