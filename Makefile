# Each target builds the virtual environment that it needs, in $(VENV).
PYTHON ?= python3
VENV ?= .venv
# What `make test` installs. With EXTRAS=test the tests run with no framework or peer.
EXTRAS ?= test,peers,frameworks,mutation
TORCH ?= torch
# Installed with --no-deps, so that they cannot replace PyTorch. Triton has wheels only for Linux.
KERNELS ?= "triton==3.9.*; sys_platform == 'linux'" "liger-kernel==0.8.7; sys_platform == 'linux'"
BIN := $(VENV)/bin
TESTING := $(VENV)/.with-$(EXTRAS)

.PHONY: verify quick test lint package docs bench mutation

verify: $(VENV)/.installed
	$(BIN)/dlverify run

quick: $(VENV)/.with-test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --dist worksteal --quick

test: $(TESTING)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --dist worksteal

lint: $(TESTING) $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

package:
	PYTHON=$(PYTHON) TORCH="$(TORCH)" tools/check_package.sh

docs: $(VENV)/.installed
	$(BIN)/python -m tools.manual

bench: $(TESTING)
	$(BIN)/python -m benchmarks

# Options go in ARGS, as in `make mutation ARGS="judging --size 50 --seed 3"`.
mutation: $(TESTING) $(VENV)/.with-mutation
	$(BIN)/python -m tools.mutation $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(if $(findstring frameworks,$*),$(BIN)/python -m pip install --quiet "$(TORCH)")
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	$(if $(findstring frameworks,$*),$(BIN)/python -m pip install --quiet --no-deps $(KERNELS))
	@touch $@
