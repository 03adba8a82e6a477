#!/bin/sh
# Installs fastcf into .venv, then compares its models on a simulated log.
set -eu
extras=""
. "$(dirname "$0")/environment.sh"
fastcf demo "$@"
