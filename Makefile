PYTHON ?= python3
BIN := .venv/bin
FOLDERS := orchestration pipelines components kernels specs

.PHONY: setup demo test lint

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/retentia run teach-facts

test: setup
	$(BIN)/pytest

# mypy cannot follow the package mapping, so it reads the source through a folder of links.
lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typing/retentia
	for folder in $(FOLDERS); do ln -sfn ../../../$$folder build/typing/retentia/$$folder; done
	$(BIN)/mypy -p retentia
	$(BIN)/pytest --quiet tests/test_layers.py
