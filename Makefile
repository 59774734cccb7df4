PYTHON ?= python3
VENV := .venv
CLASSIC := .venv-classic

.PHONY: demo test lint test-classic setup gpu-check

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
	$(VENV)/bin/pytest -q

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
	$(CLASSIC)/bin/python -m pytest -q
