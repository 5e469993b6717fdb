PYTHON ?= python3
BIN = .venv/bin

.PHONY: run test lint results benchmark

run: .venv/installed
	$(BIN)/qqcover run configs/coverage.yaml

# The workers occupy both cores, so BLAS threads would only compete with them.
test: .venv/installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src
	$(BIN)/lint-imports

# Only the tables and figures that the manual cites are committed. To regenerate one
# experiment's: make results EXPERIMENTS=figures
EXPERIMENTS ?= student_t figures whole_model calibrated_size rounding
results: .venv/installed
	for script in $(EXPERIMENTS); do $(BIN)/python experiments/$$script.py || exit 1; done

benchmark: .venv/installed
	$(BIN)/pip install -q -e ".[bench]"
	$(BIN)/python experiments/benchmark.py

# The configs are installed too, as the templates of `qqcover init`. pip compiles no bytecode for an
# editable installation.
.venv/installed: pyproject.toml $(wildcard configs/*.yaml)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	$(BIN)/python -m compileall -q src
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
