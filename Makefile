PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
export ORT_DISABLE_TELEMETRY ?= 1

.PHONY: demo test lint setup

demo: .venv/demo-installed
	$(BIN)/python -m tf_eddpg.train --flagfile=pendulum.flags
	$(BIN)/python -m export
	$(BIN)/python -m serving --model=actor.onnx

test: setup
	$(BIN)/python -m pytest -q -n 2 --dist=worksteal

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/installed

# Everything: the extras, the linters and the test tools.
.venv/installed: requirements.txt | $(BIN)/pip
	$(INSTALL) --requirement requirements.txt
	touch $@

# The package without extras, at the same pinned versions.
.venv/demo-installed: requirements.txt pyproject.toml | $(BIN)/pip
	$(INSTALL) --constraint requirements.txt --editable .
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
