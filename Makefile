# Each target sets up .venv if it has to. Choose the interpreter with: make PYTHON=/path/to/python
ifeq ($(OS),Windows_NT)
PYTHON ?= py -3.14
BIN := .venv/Scripts
else
PYTHON ?= python3.14
BIN := .venv/bin
endif
INSTALLED := .venv/installed

.PHONY: install demo test lint

demo: $(INSTALLED)
	$(BIN)/tissuefit demo --overwrite

install: $(INSTALLED)

# Two test processes share the cores, so each computes in one thread.
test: export OMP_NUM_THREADS = 1
test: export OPENBLAS_NUM_THREADS = 1
test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(INSTALLED): pyproject.toml
	$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 14) and 'tissuefit needs Python 3.14.')"
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
	$(BIN)/python -c "open('$@', 'w')"
