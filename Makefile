PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

# Without bytecode on disk, each of the tests' many processes would compile its modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: train test test-manual lint docs install gpu

train: $(VENV)/.installed
	$(BIN)/marionette train $(ARGS)

test: $(VENV)/.installed-dev
	$(PYTEST) --dist loadfile --no-loadscope-reorder -m "not manual" $(ARGS)

# Runs the examples of the README and of every page of the manual.
test-manual: $(VENV)/.installed-dev
	$(PYTEST) --dist worksteal -m manual tests/test_docs.py $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python tools/check_source.py

# Builds the manual into build/site. A broken link or a page that is left out fails it.
docs: $(VENV)/.installed-dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

# Tests and benchmarks on a CUDA GPU, in under 8 minutes. It writes benchmarks/results/gpu.json.
gpu: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/gpu.py $(ARGS)

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python tools/install_torch.py
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
