PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install run test test-fast test-cluster lint lock

install: $(INSTALLED)

# hebo goes in without its own pins, which would hold numpy below 1.25.
$(INSTALLED): requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "sweep needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps hebo==0.3.6
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

run: install
	$(BIN)/python -m sweep +experiment=wav2vec $(ARGS)

test: install
	$(BIN)/python -m pytest -m "not cluster" $(ARGS)

test-fast: install
	$(BIN)/python -m pytest -m "not (ray or slow or cluster)" $(ARGS)

test-cluster: install
	$(BIN)/python -m pytest -m cluster $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs uv. torch's CUDA libraries are left to torch, as they differ by platform.
lock:
	echo 'torch==2.13.0' | uv pip compile pyproject.toml --constraint - --group dev \
		--extra wav2vec --extra mlflow --extra tensorboard --extra wandb \
		--python-version 3.11 --no-header --no-annotate --quiet --output-file requirements.lock
	sed -i.bak -E '/^(nvidia-|cuda-|triton=)/d' requirements.lock && rm requirements.lock.bak
