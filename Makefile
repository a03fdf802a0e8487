PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo run test lint test-gpu test-systemd score bench

# ARGS go to the command, as in: make demo ARGS="--listen 127.0.0.1:21401"
demo: $(VENV)/.installed
	$(BIN)/gpuwatch demo $(ARGS)

run: $(VENV)/.installed
	$(BIN)/gpuwatch serve $(ARGS)

test: $(VENV)/.installed-test
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: $(VENV)/.installed-lint $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict gpuwatch grafana

# Needs an NVIDIA GPU. CUDA_PYTHON names a Python that has CUDA PyTorch.
test-gpu: $(VENV)/.installed-test
	$(BIN)/pytest -m gpu $(ARGS)

# The three below need root.
test-systemd: $(VENV)/.installed-test
	$(BIN)/pytest -m systemd $(ARGS)

score: $(VENV)/.installed
	$(BIN)/python tests/rig/rig score $(addprefix tests/cases/,headline waste healthy faults) \
		--causes --gpuwatch $(abspath $(BIN)/gpuwatch) $(ARGS)

bench: $(VENV)/.installed
	$(BIN)/python -m tests.bench.cost $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@
