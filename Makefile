PYTHON ?= python3
BIN := .venv/bin
TYPECHECK := build/typecheck

.PHONY: demo test lint peers benchmark faults sandbox

demo: .venv/installed
	$(BIN)/python -m chestnode.daemon.demo build/demo

test: .venv/installed peers
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile --durations=10

# mypy and import-linter do not follow the package_dir of setup.cfg, so they get a folder of links.
lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p $(TYPECHECK)/chestnode
	touch $(TYPECHECK)/chestnode/__init__.py
	for package in daemon pipelines weights; do ln -sfn ../../../$$package $(TYPECHECK)/chestnode/$$package; done
	MYPYPATH=$(TYPECHECK) $(BIN)/mypy -p chestnode
	PYTHONPATH=$(TYPECHECK) $(BIN)/lint-imports --no-cache

benchmark: .venv/installed peers
	$(BIN)/python -m benchmarks

faults: .venv/installed peers
	$(BIN)/python -m benchmarks.faults

sandbox: .venv/installed peers
	tests/sandbox

peers:
	@sh tests/install-peers

.venv/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv. The first time, torch makes this take a few minutes."
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
