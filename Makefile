PYTHON ?= python3
VENV := .venv
CLASSIC := .venv-classic
NEWEST := .venv-newest
PYTEST := -m pytest -q -n auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-slow lint test-classic test-newest setup gpu-check

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet -c constraints.txt -e '.[standalone]'
	touch $@

$(VENV)/.dev-installed: $(VENV)/.installed
	$(VENV)/bin/python -m pip install --quiet -c constraints.txt -e '.[standalone,dev]'
	touch $@

demo: setup
	$(VENV)/bin/mmseg-moe demo

# In an environment of your own: make gpu-check RUN=python
RUN ?= $(VENV)/bin/python
gpu-check: $(if $(filter $(VENV)/%,$(RUN)),setup)
	$(RUN) -m benchmarks.gpu_check

lint: $(VENV)/.dev-installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

test: lint
	$(VENV)/bin/python $(PYTEST) -m 'not slow'

test-slow: $(VENV)/.dev-installed
	$(VENV)/bin/python $(PYTEST) -m slow

# An existing MMSeg project's environment: torch 2.1 and compiled mmcv. Needs micromamba.
$(CLASSIC)/.installed: pyproject.toml
	rm -rf $(CLASSIC)
	micromamba create --quiet -y -p $(abspath $(CLASSIC)) -c conda-forge python=3.10 'mmcv=2.1.0=cpu*' pip
	$(CLASSIC)/bin/python -m pip install --quiet mmsegmentation==1.2.2 ftfy regex 'numpy<2' 'opencv-python-headless<4.11'
	$(CLASSIC)/bin/python -m pip list --format=freeze | grep -iE '^(torch|mmcv|numpy)' > $(CLASSIC)/before
	$(CLASSIC)/bin/python -m pip install --quiet -e '.[test,export]'
	$(CLASSIC)/bin/python -m pip list --format=freeze | grep -iE '^(torch|mmcv|numpy)' | diff $(CLASSIC)/before -
	touch $@

test-classic: $(CLASSIC)/.installed
	$(CLASSIC)/bin/python $(PYTEST) tests/compat tests/checkpoint tests/models/test_segmentor.py \
		tests/release/test_format_*.py tests/apis/test_python.py tests/data/test_bands.py

# What a new user gets: no version is held back, other than those that pyproject.toml holds.
$(NEWEST)/.installed: pyproject.toml
	rm -rf $(NEWEST)
	micromamba create --quiet -y -p $(abspath $(NEWEST)) -c conda-forge python=3.13 pytorch-cpu pip
	$(NEWEST)/bin/python -m pip install --quiet -e '.[standalone,test]'
	touch $@

test-newest: $(NEWEST)/.installed
	$(NEWEST)/bin/python $(PYTEST) tests/data tests/inference/test_outputs.py tests/inference/test_video.py
