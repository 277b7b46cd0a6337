PYTHON ?= python3
VENV ?= .venv
MODEL ?= pythia-160m
BIN := $(VENV)/bin

.PHONY: scan test lint install

scan: install
	$(BIN)/python -m probes.scan --model $(MODEL) $(ARGS)

test: install
	$(BIN)/python -m pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
