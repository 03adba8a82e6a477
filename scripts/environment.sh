# Sourced by the other scripts. Creates .venv, installs the extras named in $extras, and enters it.
cd "$(dirname "$0")/.."
[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
. .venv/bin/activate
pip install --quiet --disable-pip-version-check --editable ".$extras"
