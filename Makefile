PYTHON ?= python3
SEED ?= 0
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test lint install

demo: $(READY)
	$(BIN)/circuits demo --seed $(SEED)

test: $(READY)
	$(BIN)/pytest --nbmake --nbmake-timeout=600 tests notebooks

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
