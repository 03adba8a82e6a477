#!/bin/sh
# Installs fastcf into .venv, then runs lint, types and tests. Arguments go to pytest.
set -eu
extras="[dev]"
. "$(dirname "$0")/environment.sh"
ruff check .
ruff format --check .
mypy
pytest --numprocesses auto --maxprocesses 4 "$@"
