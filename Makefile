PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-install lint docs benchmarks

demo: .venv/with-nothing
	$(BIN)/schuss compare breast-cancer

test: .venv/with-dev
	$(BIN)/pytest -q -n auto

test-slow: .venv/with-dev .venv/with-slow
	$(BIN)/pytest -q -n auto -m slow

test-install: .venv/with-dev
	$(BIN)/pytest -q -m install tests/install

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/with-docs
	$(BIN)/mkdocs build --strict

benchmarks: .venv/with-benchmarks
	$(BIN)/python benchmarks/run.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# Installs the package with one extra.
.venv/with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".$(if $(filter nothing,$*),,[$*])"
	touch $@
