PYTHON ?= python3
SEED ?= 0
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo lab check test lint notebooks install check-install

demo: $(READY)
	$(BIN)/circuits demo --seed $(SEED)

lab: $(READY)
	$(BIN)/jupyter lab notebooks

# The linters and the quick tests, which need no download. Slow files are not even imported.
check: lint
	OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses=auto --maxprocesses=4 \
		--dist=loadfile -m "not real and not slow" \
		$(addprefix --ignore=,$(shell grep -rl "^pytestmark.*mark.slow" tests --include="*.py"))

test: $(READY)
	SMALL_NOTEBOOKS=1 $(BIN)/pytest --nbmake --nbmake-timeout=600 tests notebooks

# Runs them at full size and stores their figures as images, which needs Chromium.
NOTEBOOKS ?= $(wildcard notebooks/*.ipynb)
notebooks: $(READY)
	PLOTLY_RENDERER=png HF_HUB_DISABLE_PROGRESS_BARS=1 TQDM_DISABLE=1 \
		$(BIN)/jupyter nbconvert --execute --inplace \
		--ExecutePreprocessor.record_timing=False --ExecutePreprocessor.store_widget_state=False \
		$(NOTEBOOKS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(READY)

# Installs a wheel outside the checkout, and solves a problem there.
check-install: $(READY)
	$(BIN)/python .ci/check_install.py

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
