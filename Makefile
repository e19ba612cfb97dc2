PYTHON ?= python3
BIN := .venv/bin
PARTS := data features morphometry cli
DATA ?= ../shared/data
OUT ?= bench-run

.PHONY: setup demo test lint typecheck bench

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/fusion demo

# A process a core, each with one thread and whole files, so that a file's fixtures are made once.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# ONLY names some of the targets in benchmarks/Makefile.
bench: .venv/benchmarks
	$(MAKE) --file benchmarks/Makefile DATA=$(DATA) OUT=$(OUT) $(ONLY)

.venv/benchmarks: .venv/installed
	$(BIN)/pip install --quiet --editable ".[bench]"
	touch $@

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow setuptools' package-dir, so it reads links laid out as the installed package is.
typecheck: setup
	rm -rf .typecheck/fusion
	mkdir -p .typecheck/fusion
	ln -s $(abspath $(filter-out %/__pycache__,$(wildcard fusion/*)) $(PARTS)) .typecheck/fusion/
	cd .typecheck && ../$(BIN)/mypy --config-file ../pyproject.toml -p fusion
