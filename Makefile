PYTHON ?= python3
VENV := .venv
BIN := $(abspath $(VENV))/bin
FOLDERS := flows tasks pipeline reports planning passes runtime formats ir
TYPES := build/types

.PHONY: demo reference test test-slow test-services lint types-tree

demo: $(VENV)/.installed
	$(BIN)/python examples/demo.py

# The tests fail while these pages differ from what this writes.
reference: $(VENV)/.installed
	$(BIN)/python -m docgen docs/reference
	$(BIN)/python -m docgen.operators docs/tflite.md

test: $(VENV)/.installed
	$(BIN)/pytest -q -n 2

test-slow: $(VENV)/.installed
	$(BIN)/pytest -q -m slow

# Needs PostgreSQL, SeaweedFS and Chromium, which .ci/run installs.
test-services: $(VENV)/.installed
	$(BIN)/pytest -q -m services tests/services

lint: $(VENV)/.installed types-tree
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd $(TYPES) && $(BIN)/mypy --config-file ../../pyproject.toml -p graphmill
	cd $(TYPES) && $(BIN)/lint-imports ../../pyproject.toml

# mypy, import-linter and editors do not follow pyproject.toml's package-dir, so they get the
# installed layout as a tree of links.
types-tree:
	@mkdir -p $(TYPES)/graphmill
	@find $(TYPES)/graphmill -maxdepth 1 -type l -delete
	@for path in $(FOLDERS) $(filter-out %/__pycache__,$(wildcard graphmill/*)); do \
		ln -s ../../../$$path $(TYPES)/graphmill/; done

# Without bytecode, every process would compile Prefect again. pip writes it by itself.
$(VENV)/.installed: pyproject.toml constraints.txt
	@if command -v uv >/dev/null; then \
		uv venv --quiet --allow-existing --python $(PYTHON) $(VENV) && \
		uv pip install --quiet --compile-bytecode --python $(BIN)/python \
			--constraint constraints.txt --editable '.[all,dev]'; \
	else \
		$(PYTHON) -m venv $(VENV) && \
		$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[all,dev]'; \
	fi
	@touch $@
