PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
LOWEST := .venv-lowest
HYDRA_NEXT := .venv-hydra-next
# Two processes, of which one gets all the tests that start a cluster: see tests/conftest.py.
BESIDE_RAY := -n 2 --dist loadgroup
# What the report's scripts may use of the page, beyond the names that Deno knows.
PAGE_NAMES := document, getComputedStyle, getSelection, history, innerHeight, innerWidth, \
	matchMedia, Node, Option, Plotly

.PHONY: install run test test-fast test-cluster test-long test-lowest test-hydra-next lint docs lock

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
	$(BIN)/python -m pytest $(BESIDE_RAY) -m "not (cluster or long)" $(ARGS)

test-fast: install
	$(BIN)/python -m pytest -m "not (ray or slow or cluster or long)" $(ARGS)

test-cluster: install
	$(BIN)/python -m pytest $(BESIDE_RAY) -m "cluster and not long" $(ARGS)

test-long: install
	$(BIN)/python -m pytest $(BESIDE_RAY) -m long $(ARGS)

# Every lower bound of pyproject.toml at once, on Python 3.11, with the rest as near to the lock as
# they allow. `lightning` is the tests' second copy of pytorch-lightning.
$(LOWEST)/.installed: $(INSTALLED) tests/versions/lowest_pins.py
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/python tests/versions/lowest_pins.py | sed '/^pytorch-lightning=/{p;s/pytorch-//;}' \
		> $(LOWEST)/pins.txt
	printf '%s\n' pytest pytest-timeout tensorboard >> $(LOWEST)/pins.txt
	cp requirements.lock $(LOWEST)/requirements.txt
	$(BIN)/uv pip compile --quiet --python $(LOWEST) pyproject.toml $(LOWEST)/pins.txt --all-extras \
		--output-file $(LOWEST)/requirements.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) -r $(LOWEST)/requirements.txt --editable .
	touch $@

# The first test shows that this Ray, too, addresses nothing outside the machine. Bytecode is
# kept because uv compiles none.
test-lowest: export PYTHONDONTWRITEBYTECODE :=
test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/python -m pytest --exitfirst $(ARGS) \
		tests/cluster/test_embedded.py::test_it_addresses_nothing_outside \
		tests/versions/lowest.py \
		tests/config/test_compose.py \
		tests/search/test_models.py \
		tests/training/test_features.py \
		tests/training/test_lightning_reports.py \
		tests/training/test_transformers.py::test_it_resumes_exactly \
		tests/views/test_display.py \
		tests/views/test_export.py::test_parquet_keeps_values_and_types \
		tests/views/test_report_command.py::test_report_needs_no_heavy_library \
		tests/views/test_trackers.py::test_one_run_a_trial_goes_on_after_a_resume_and_a_move

# Hydra 1.4 goes in front of the locked 1.3. The sweeps in tests/formats were stored under 1.3.
test-hydra-next: export PYTHONPATH := $(abspath $(HYDRA_NEXT))$(PYTHONPATH:%=:%)
test-hydra-next: install
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target $(HYDRA_NEXT) --no-deps \
		hydra-core==1.4.0rc3 omegaconf==2.4.1rc2
	$(BIN)/python -c 'import hydra; assert hydra.__version__.startswith("1.4.")'
	$(BIN)/python -m pytest tests/config tests/space tests/formats -m "not (ray or cluster or long)" $(ARGS)

# The report's scripts share one scope, so they are checked as one text.
lint: export DENO_NO_UPDATE_CHECK := 1
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	echo 'import { $(PAGE_NAMES) } from "./page";' | cat src/sweep/views/html/*.js - | $(BIN)/deno lint \
		--rules-include=eqeqeq,no-eval,no-undef --rules-exclude=no-window,no-window-prefix -

docs: install
	$(BIN)/python docs/generate.py

# torch's CUDA libraries are left to torch, as they differ by platform.
lock: install
	echo 'torch==2.13.0' | $(BIN)/uv pip compile pyproject.toml --constraint - --group dev \
		--extra text --extra wav2vec --extra mlflow --extra tensorboard --extra wandb \
		--python-version 3.11 --no-header --no-annotate --quiet --output-file requirements.lock
	sed -i.bak -E '/^nvidia-ml-py=/!{/^(nvidia-|cuda-|triton=)/d;}' requirements.lock && rm requirements.lock.bak
