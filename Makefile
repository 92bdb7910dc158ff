PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXTRAS ?= test,lint
INSTALL ?= $(BIN)/python -m pip install

.PHONY: demo test lint bench

demo: $(VENV)/installed
	$(BIN)/python examples/many_datasets.py

test: $(VENV)/installed
	$(BIN)/python -m pytest -q -n auto --dist worksteal $(ARGS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed
	$(INSTALL) --quiet --editable ".[bench]" $(PINS)
	$(BIN)/python -m bench $(ARGS)

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --quiet --editable ".[$(EXTRAS)]" $(PINS)
	touch $@
