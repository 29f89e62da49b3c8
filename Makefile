PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo sandbox test lint format constraints

demo: .venv/.installed
	$(BIN)/gpuquota demo

sandbox: .venv/.installed
	$(BIN)/gpuquota sandbox

test: .venv/.installed
	$(BIN)/pytest

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.installed
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

# Needs uv.
constraints:
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --no-header --no-annotate -o constraints.txt

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpuquota needs Python 3.11 or later; set PYTHON")'
	$(PYTHON) -m venv .venv
	@echo "Installing Python packages into .venv"
	$(BIN)/pip install -c constraints.txt -e '.[dev]'
	touch $@
