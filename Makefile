PYTHON ?= python3
# Where to get torch. On Linux the default build carries 3 GB of CUDA; give the CPU build's index to avoid that.
TORCH_INDEX ?=
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint servers

demo: $(INSTALLED)
	$(BIN)/damstream demo

test: $(INSTALLED)
	$(BIN)/pytest

servers: $(INSTALLED)
	exec $(BIN)/python -m tests.servers

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(if $(TORCH_INDEX),$(BIN)/pip install --index-url $(TORCH_INDEX) -c constraints.txt torch)
	$(BIN)/pip install -c constraints.txt -e '.[dev]'
	touch $@
