# Every target sets up what it needs in .venv. PYTHON must be 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The CUDA and CuPy wheels take gigabytes, so they are installed only beside a GPU.
GPU = $(if $(FREE_THREADED),,$(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),cuda cupti cupy))

FREE_THREADED := $(shell $(PYTHON) -c 'import sys; print("yes" * ("t" in sys.abiflags))')

FOLDERS := $(shell find runtime workers profiling -type d -not -name __pycache__)

.PHONY: demo test test-compiled bench lint page lint-page clean

# With MATRIX=FILE, the demo factorises that matrix instead.
demo: $(VENV)/with-examples
	$(BIN)/python $(if $(MATRIX),examples/cholesky.py $(MATRIX),examples/demo/run.py)

test: $(VENV)/with-test $(if $(FREE_THREADED),,$(VENV)/with-test-gil)
	$(BIN)/pytest

# The editable install is never compiled, so that an edit takes effect. These two use a copy that is.
test-compiled: $(VENV)/with-test $(VENV)/compiled
	PYTHONPATH=$(abspath $(VENV)/compiled) $(BIN)/pytest

# SCRIPT names another script in benchmarks/, and BENCH gives its arguments.
SCRIPT ?= run.py
bench: $(VENV)/with-bench $(VENV)/compiled
	PYTHONPATH=$(abspath $(VENV)/compiled) $(BIN)/python benchmarks/$(SCRIPT) $(BENCH)

lint: $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p stardial
	$(BIN)/lint-imports --no-logo

# These two need Node. The page's script is built from web/, and the result is committed.
page: web/node_modules
	npm --prefix web run --silent build

lint-page: web/node_modules
	npm --prefix web run --silent lint

clean:
	rm -rf $(VENV) build dist *.egg-info web/node_modules

web/node_modules: web/package-lock.json
	npm --prefix web ci --ignore-scripts --no-audit --no-fund
	@touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Stardial needs Python 3.11+: set PYTHON")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/compiled: setup.py $(FOLDERS) $(wildcard $(FOLDERS:=/*.*)) | $(BIN)/python
	rm -rf $@ build/lib.*
	STARDIAL_COMPILE=1 $(BIN)/python -m pip install --quiet --disable-pip-version-check \
		--no-deps --target $@ .

# A strict editable install links each file, so it is redone when a folder gains or loses one.
$(VENV)/with-%: setup.cfg $(FOLDERS) $(wildcard $(FOLDERS:=/*.[ch])) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check \
		--config-settings editable_mode=strict -e ".[$*$(foreach extra,$(GPU),,$(extra))]"
	@touch $@
