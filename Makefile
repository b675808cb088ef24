PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# Without cached bytecode, every server that a test or benchmark starts compiles the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-fast lint docs benchmarks bundle constraints

run: .venv/serving
	$(BIN)/nextmarker serve --demo $(ARGS)

test: .venv/developing .venv/client-generator/installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 $(ARGS)

test-fast: .venv/developing
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 tests/unit $(ARGS)

lint: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/developing
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs docs/_build

benchmarks: .venv/developing
	$(BIN)/python -m benchmarks $(ARGS)

bundle: .venv/developing
	$(BIN)/python -m nextmarker_training.demo.bundle

# Keeps the pins that still fit. ARGS=--upgrade moves them all.
constraints:
	$(BIN)/uv pip compile --quiet --universal --extra dev --no-header --no-annotate \
		--output-file constraints.txt $(ARGS) pyproject.toml

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "nextmarker needs Python 3.15 or later: set PYTHON.")'
	$(PYTHON) -m venv .venv

.venv/serving: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[screening]'
	@touch $@

.venv/developing: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/serving

.venv/client-generator/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --group client-generator
	@touch $@
