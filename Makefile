PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test quick lint bench

demo: $(VENV)/base
	$(BIN)/heat-rollups demo $(ARGS)

# More workers than two cores, since many tests wait for a server.
# Compiling first spares each process that a test starts, where PYTHONDONTWRITEBYTECODE is set.
test: $(VENV)/dev
	$(BIN)/python -m compileall -q heat_rollups
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

# The layers below the pipeline need no project. `make test ARGS="-m 'not server and not browser'"` runs all the others too.
quick: $(VENV)/dev
	$(BIN)/pytest -n 2 -m "not server and not browser" $(addprefix heat_rollups_tests/,config connectors core) $(ARGS)

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/dev $(VENV)/bench: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$(@F)]"
	touch $@
