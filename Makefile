PYTHON ?= python3
# On Linux the default build of torch carries 3 GB of CUDA. TORCH=cpu gets PyTorch's own CPU build instead.
TORCH ?=
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo programs test test-records test-faults test-lowest lint servers bench soak bench-alarms bench-archive bench-forecasts bench-gateway bench-intake bench-regions

demo: $(INSTALLED)
	$(BIN)/damstream demo

# Before the install, so that a missing program is named in the first second.
programs:
	@$(PYTHON) tests/programs.py

# Four processes suit two cores, as many tests wait for a server. tests/conftest.py orders and groups the tests.
test: programs $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=4 --dist=loadgroup --no-loadscope-reorder -m "not whole_record"

test-records: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 -m whole_record

test-faults: programs $(INSTALLED)
	$(BIN)/python -m tests.faults

# In an environment of its own, with the lowest version of each dependency that pyproject.toml allows.
test-lowest: programs $(INSTALLED)
	$(BIN)/python -m tests.lowest

servers: $(INSTALLED)
	exec $(BIN)/python -m tests.servers

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.speed $(SECTIONS)

soak: $(INSTALLED)
	$(BIN)/python -m benchmarks.speed soak

bench-alarms: $(INSTALLED)
	$(BIN)/python -m benchmarks.alarms

bench-archive: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.archive $(ARGS)

bench-intake: $(INSTALLED)
	POLARS_MAX_THREADS=1 $(BIN)/python -m benchmarks.intake

bench-gateway: $(INSTALLED)
	$(BIN)/python -m benchmarks.gateway

bench-forecasts: $(INSTALLED)
	for each in forecasts pooling refit; do OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.$$each || exit; done

bench-regions: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.regions

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(if $(TORCH),$(BIN)/pip install uv && $(BIN)/uv pip install -p .venv --torch-backend $(TORCH) -c constraints.txt torch)
	$(BIN)/pip install -c constraints.txt -e '.[dev]'
	touch $@
