# Sourced by the launchers. Sets PYTHON: the checkout's own environment, unless another is active.
if [ -z "${PYTHON:-}${VIRTUAL_ENV:-}${CONDA_PREFIX:-}" ] && [ -x "$tools/../.venv/bin/python" ]; then
    PYTHON=$tools/../.venv/bin/python
fi
PYTHON=${PYTHON:-python}
