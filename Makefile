PYTHON ?= python3
EXTRAS ?= test,lint
BENCHMARKS ?= proxy starter agents signals commands
BIN := .venv/bin

.PHONY: demo test lint bench install-gpu test-gpu

demo: .venv/.plain
	$(BIN)/graygate demo

test: .venv/.with-$(EXTRAS)
	$(BIN)/pytest --numprocesses auto --dist loadfile $(PYTEST_FLAGS)

lint: .venv/.with-$(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.with-$(EXTRAS)
	for each in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$each || exit; done

# The two onnxruntime packages own the same files, so the CPU one has to go.
install-gpu: .venv/.with-$(EXTRAS)
	$(BIN)/pip uninstall --quiet --yes onnxruntime onnxruntime-gpu
	$(BIN)/pip install --quiet 'onnxruntime-gpu[cuda,cudnn]'

test-gpu: install-gpu
	$(BIN)/pytest -m gpu

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Graygate needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.plain: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/.with-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
