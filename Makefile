# Each target first sets up a virtual environment, if it has to.
# On Windows, run make from Git Bash.
VENV ?= .venv
ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := $(VENV)/Scripts
else
PYTHON ?= python3
BIN := $(VENV)/bin
endif

# The tests start hundreds of interpreters, and without bytecode each compiles all that it imports.
unexport PYTHONDONTWRITEBYTECODE

# For each backend, the build of its framework that has CUDA.
GPU_BACKENDS ?= torch jax tensorflow
CUDA_torch := torch
CUDA_jax := jax[cuda12]
CUDA_tensorflow := tensorflow[and-cuda]

# The backends whose contract `test-contract` checks, and the releases that it installs for them.
BACKENDS ?= tensorflow jax torch
RELEASES ?= requirements/frameworks.txt
# It may name an environment that is ready, such as a conda one with a CPU build of PyTorch.
OLDEST_VENV ?= .venv-oldest-frameworks

.PHONY: demo test frameworks lint docs benchmark
.PHONY: test-oldest test-oldest-frameworks test-contract test-gpu test-gpu-backend

demo: $(VENV)/.library
	$(BIN)/python examples/quickstart_test.py

# Tests of a framework that is not installed skip. `make frameworks` installs all three.
# Many tests wait for a timeout, so two cores serve three processes. The files go in their own
# order: xdist would start with those that have most tests, and leave the slowest for last.
test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n 3 --dist loadfile --no-loadscope-reorder

frameworks: $(VENV)/.frameworks

lint: $(VENV)/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# Builds the manual and the API reference into .build/manual. Any warning fails.
docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

# The least that setup.py allows. It needs Python 3.10 or 3.11, for which that NumPy was built.
test-oldest:
	PIP_CONSTRAINT="$(CURDIR)/requirements/oldest.txt" $(MAKE) test VENV=.venv-oldest

# The oldest TensorFlow, JAX and PyTorch that setup.py allows. They need Python 3.10 to 3.12.
test-oldest-frameworks:
	$(MAKE) test-contract RELEASES=requirements/oldest-frameworks.txt VENV="$(OLDEST_VENV)"

# What every backend must do alike. The imports come first, since a missing framework would skip.
test-contract: $(VENV)/.test
	$(BIN)/pip install -q $(BACKENDS:%=-e '.[%]') -c "$(RELEASES)"
	for name in $(BACKENDS); do \
	  $(BIN)/python -c "import $$name; print('$$name', $$name.__version__)" || exit 1; \
	done
	$(BIN)/python -m pytest -q $(patsubst %,tests/test_strategies/contract_%_test.py,numpy $(BACKENDS))

# The frameworks pin different CUDA libraries, so each gets an environment of its own.
test-gpu:
	status=0; for backend in $(GPU_BACKENDS); do \
	  $(MAKE) test-gpu-backend BACKEND=$$backend VENV=.venv-gpu-$$backend || status=1; \
	done; exit $$status

# The import comes first, since cases skip if their framework is missing.
test-gpu-backend: $(VENV)/.cuda-$(BACKEND)
	$(BIN)/python -c "import $(BACKEND)"
	COMBINATIONS_BACKEND=$(BACKEND) COMBINATIONS_REQUIRE=gpu COMBINATIONS_SIMULATE=0 \
	  $(BIN)/python -m pytest -q tests/gpu_fixtures.py

# Each framework has an environment of its own, so that none imports another.
export BENCHMARK_VENVS ?= .venv-benchmark
benchmark: $(patsubst %,$(BENCHMARK_VENVS)/%/.ready,numpy tensorflow jax torch)
	$(BENCHMARK_VENVS)/numpy/bin/python -m benchmarks $(ARGS)

$(BENCHMARK_VENVS)/%/.ready: setup.py requirements/frameworks.txt requirements/peers.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -e '.$(if $(filter numpy,$*),,[$*])' pytest \
	  $(if $(filter torch,$*),transformers) -r requirements/peers.txt \
	  -c requirements/frameworks.txt -c requirements/libraries.txt
	touch $@

$(VENV)/.library: setup.py
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.test: $(VENV)/.library
	$(BIN)/pip install -q -e '.[test]'
	touch $@

$(VENV)/.frameworks: $(VENV)/.test requirements/frameworks.txt requirements/libraries.txt
	$(BIN)/pip install -q -e '.[tensorflow,jax,torch]' -c requirements/frameworks.txt \
	  -r requirements/libraries.txt
	touch $@

$(VENV)/.cuda-%: $(VENV)/.test requirements/frameworks.txt
	$(BIN)/pip install -q -e '.[$*]' '$(CUDA_$*)' -c requirements/frameworks.txt
	touch $@

$(VENV)/.docs: $(VENV)/.library requirements/docs.txt
	$(BIN)/pip install -q -r requirements/docs.txt
	touch $@

$(VENV)/.lint: $(VENV)/.test requirements/lint.txt
	$(BIN)/pip install -q -r requirements/lint.txt
	touch $@
