PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(shell find native -type f) CMakeLists.txt pyproject.toml
# A test keeps at most one core busy. The extra job fills the time in which others wait.
JOBS ?= $(shell expr $$(nproc) + 1)
PYTEST_FLAGS := -q -n $(JOBS) --maxprocesses 8 --dist worksteal
# This does nothing unless root calls it.
AS_NOBODY := $(BIN)/python tests/as_ordinary_user.py $(PYTEST_FLAGS)
LEFT_TO_NOBODY := $(if $(filter 0,$(shell id -u)),and not ordinary_user)
# The tests start backtalk some thousand times, and each start would compile its source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test-fast test test-servers test-examples lint

demo: .venv/installed
	$(BIN)/backtalk demo

test-fast: .venv/installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal -m "not live and not servers"

test: .venv/installed-dev
	$(BIN)/pytest $(PYTEST_FLAGS)
	$(AS_NOBODY) -m "both_users and not servers"

test-servers: .venv/installed-dev
	testbed/prepare.sh
	testbed/boofuzz.sh
	$(BIN)/pytest $(PYTEST_FLAGS) -m "servers and not instrumented $(LEFT_TO_NOBODY)"
	$(AS_NOBODY) -m "servers and not instrumented and (both_users or ordinary_user)"

test-examples: .venv/installed-dev
	for recipe in examples/*/build.sh; do examples/run "$$(dirname $$recipe)" --prepare || exit; done
	$(if $(LEFT_TO_NOBODY),$(AS_NOBODY),$(BIN)/pytest $(PYTEST_FLAGS)) -m instrumented

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "error: backtalk needs Python 3.11 or later. Name one: make PYTHON=python3.12" >&2; exit 2; }
	$(PYTHON) -m venv .venv

.venv/installed: $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install -q -e .
	@touch $@

# Most modules of these packages are never imported, so each is compiled only when it is.
.venv/installed-dev: $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install -q --no-compile -e '.[dev]'
	@touch .venv/installed $@
