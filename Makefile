PYTHON ?= python3
BIN := .venv/bin
# uv finds or fetches the Python that .python-version names. If it is not installed, it gets an environment of its own.
UV := $(or $(shell command -v uv),.uv/bin/uv)
PARTS := data features morphometry cli
DATA ?= ../shared/data
OUT ?= bench-run

.PHONY: setup demo test lint typecheck docs bench

setup: .venv/installed

.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet --disable-pip-version-check uv

.venv/installed: pyproject.toml .python-version | $(UV)
	$(BIN)/python -V 2>/dev/null | grep -qF "Python $$(cat .python-version)." || $(UV) venv --quiet --clear .venv
	$(UV) pip install --quiet --compile-bytecode --python .venv --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/fusion demo

# A process a core, each with one thread and whole files, so that a file's fixtures are made once.
test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# The manual as a site, at build/docs/index.html.
docs: setup
	rm -rf build/docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/docs

# ONLY names some of the targets in benchmarks/Makefile.
bench: .venv/benchmarks
	$(MAKE) --file benchmarks/Makefile DATA=$(DATA) OUT=$(OUT) $(ONLY)

.venv/benchmarks: .venv/installed
	$(UV) pip install --quiet --compile-bytecode --python .venv --editable ".[bench]"
	touch $@

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# Neither mypy nor import-linter can follow setuptools' package-dir, so they read links laid out as the installed package is.
typecheck: setup
	rm -rf .typecheck/fusion
	mkdir -p .typecheck/fusion
	ln -s $(abspath $(filter-out %/__pycache__,$(wildcard fusion/*)) $(PARTS)) .typecheck/fusion/
	cd .typecheck && ../$(BIN)/mypy --config-file ../pyproject.toml -p fusion
	cd .typecheck && ../$(BIN)/lint-imports ../pyproject.toml --no-cache
