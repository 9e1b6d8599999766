# Each target first sets up a virtual environment, if it has to.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test frameworks lint test-oldest benchmark

demo: $(VENV)/.library
	$(BIN)/python examples/quickstart_test.py

# Tests of a framework that is not installed skip. `make frameworks` installs all three.
test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n 2 --dist loadfile

frameworks: $(VENV)/.frameworks

lint: $(VENV)/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# The least that setup.py allows. It needs Python 3.10 or 3.11, for which that NumPy was built.
test-oldest:
	PIP_CONSTRAINT="$(CURDIR)/requirements/oldest.txt" $(MAKE) test VENV=.venv-oldest

benchmark: $(VENV)/.frameworks
	$(BIN)/pip install -q -r requirements/peers.txt
	$(BIN)/python -m benchmarks

$(VENV)/.library: setup.py
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.test: $(VENV)/.library
	$(BIN)/pip install -q -e '.[test]'
	touch $@

$(VENV)/.frameworks: $(VENV)/.test requirements/frameworks.txt
	$(BIN)/pip install -q -e '.[tensorflow,jax,torch]' -c requirements/frameworks.txt
	touch $@

$(VENV)/.lint: $(VENV)/.test requirements/lint.txt
	$(BIN)/pip install -q -r requirements/lint.txt
	touch $@
